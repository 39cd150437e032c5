#include <doctest/doctest.h>

#include <numeric>
#include <set>

#include "kassay/reference/cases/random.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"
#include "support/errors.h"
#include "support/oracles.h"

namespace kassay::test {
namespace {

Tensor zeros(DType dtype, const Shape& shape) {
  return Tensor::from_values({dtype, shape}, std::vector<double>(element_count(shape)));
}

TEST_CASE("a case id may leave out any part") {
  CHECK(parse_case("gelu").id() == "gelu/bf16/normal");
  CHECK(parse_case("gelu/f16").id() == "gelu/f16/normal");
  CHECK(parse_case("gelu/every").id() == "gelu/bf16/every");
  CHECK(parse_case("gelu/n=3,m=2").id() == "gelu/bf16/n=3,m=2/normal");
  CHECK(parse_case("gelu/float16//every").id() == "gelu/f16/every");
  CHECK(parse_case("scaled_silu_and_mul/f16/m=1/ties").id() == "scaled_silu_and_mul/f16-e4m3fn/m=1/ties");
  CHECK(parse_case("gelu/pad=1,offset.x=2/specials").tags ==
        std::vector<std::string>{"strided", "unaligned", "specials"});
}

TEST_CASE("a bad case id names its fault") {
  const auto refusal = [](const char* id) { return refusal_of([&] { problem_of(id); }); };
  CHECK_MENTIONS(refusal("gleu/bf16"), "did you mean 'gelu'");
  CHECK(refusal("softmax/bf16").find("did you mean") == std::string::npos);
  CHECK_MENTIONS(refusal("gelu/bf61"), "did you mean 'bf16'");
  CHECK_MENTIONS(refusal("gelu/i8"), "must be bf16 or f16 or f32, not i8");
  CHECK_MENTIONS(refusal("gelu/bf16/m=0"), "m must be from 1");
  CHECK_MENTIONS(refusal("gelu/bf16/m=1.5"), "must be an integer");
  CHECK_MENTIONS(refusal("gelu/bf16/m=1,m=2"), "given twice");
  CHECK_MENTIONS(refusal("gelu/bf16/m=1,n"), "not NAME=VALUE");
  CHECK_MENTIONS(refusal("gelu/bf16/m=1/nromal"), "did you mean 'normal'");
  CHECK_MENTIONS(refusal("gelu/bf16/m=1/normal/x"), "left over");
  CHECK_MENTIONS(refusal("gelu/bf16/stride.z=4"), "unknown tensor 'z'");
  CHECK_MENTIONS(refusal("gelu/m=1000000000000,n=1000000000000"), "too large");
  CHECK_MENTIONS(refusal("scaled_silu_and_mul/bf16-e4m3fnuz/qmax=448"), "e4m3fnuz ends at 240");
}

TEST_CASE("every listed case has its own id, which is safe in a shell and gives the case back") {
  std::set<std::string> ids;
  for (const Op& op : all_ops()) {
    for (const Case& c : list_cases(op, Suite::Full)) {
      const std::string id = c.id();
      INFO(id);
      REQUIRE(ids.insert(id).second);
      REQUIRE(id.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=,./") ==
              id.npos);
      REQUIRE(parse_case(id).values() == c.values());
      REQUIRE(!c.tags.empty());
      for (const std::string& tag : c.tags) REQUIRE(contains(tag_names(), tag));
      REQUIRE((!contains(c.tags, "huge") || c.suite == Suite::Full));
    }
    for (const PresetRule& rule : op.presets) CHECK(find_library(rule.library) != nullptr);
    for (const std::string& id : op.bench_cases) CHECK(instantiate(parse_case(op, id), 0).bytes() > 0);
  }
}

TEST_CASE("inputs depend on the seed and the call, but not on the layout or the order of reads") {
  const auto x = [](const char* id, std::uint64_t seed = 0, Index call = 0) {
    return instantiate(parse_case(id), seed, {}, call).input("x");
  };
  const std::vector<double> plain = x("gelu/m=40,n=4099").values();
  CHECK(x("gelu/n=4099,m=40,pad=3,offset=1,calls=2").values() == plain);
  CHECK(x("gelu/m=40,n=4099").materialised().values() == plain);
  CHECK(x("gelu/m=40,n=4099").at(70001) == plain[70001]);
  CHECK(x("gelu/m=40,n=4099", 1).values() != plain);
  CHECK(x("gelu/m=40,n=4099", 0, 1).values() != plain);
}

TEST_CASE("the generator is SplitMix64, and its normal values have unit variance") {
  // The published first output for seed 0 is the key of Random(0), and a later draw is this hash of it.
  std::uint64_t z = 0xE220A8397B1DCDAF;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  CHECK(Random(0).bits(0) == (z ^ (z >> 31)));

  std::vector<double> values(200000);
  normal_values(Random(3))(0, values);
  CHECK(std::fabs(std::accumulate(values.begin(), values.end(), 0.0)) < 5 * std::sqrt(200000));
  CHECK(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) ==
        doctest::Approx(200000).epsilon(0.02));
}

TEST_CASE("a caller's shapes are read by the declaration") {
  const Op& op = find_op("silu_and_mul");
  const auto fitted = [&](const Shape& x, const Shape& y, DType y_dtype = DType::F16) {
    return make_problem(op, {{{"x", zeros(DType::F16, x)}}, {}, {{"y", {y_dtype, y}}}}).outputs.at("y").shape;
  };
  CHECK(fitted({2, 3, 8}, {2, 3, 4}) == Shape{6, 4});
  CHECK(fitted({8}, {4}) == Shape{1, 4});
  CHECK(fitted({3, 8}, {3, 4, 1}) == Shape{3, 4});
  CHECK(fitted({0, 8}, {0, 4}) == Shape{0, 4});
  CHECK_MENTIONS(refusal_of([&] { fitted({3, 7}, {3, 4}); }), "x [3, 7] has 7 where 2n belongs");
  CHECK_MENTIONS(refusal_of([&] {
                   fitted({3, 8}, {4, 3});
                 }),
                 "y [4, 3] gives m = 4, but x [3, 8] gives m = 3");
  CHECK_MENTIONS(refusal_of([&] { fitted({3, 8}, {3, 4}, DType::BF16); }), "y must be f16, not bf16");
  CHECK_MENTIONS(refusal_of([&] { make_problem(op, {}); }), "needs the input x");
}

TEST_CASE("a strided view reads by logical index") {
  const std::array<float, 6> data{0, 1, 2, 3, 4, 5};
  CHECK(Tensor::view({DType::F32, {3, 2}}, data.data(), {1, 3}).values() ==
        std::vector<double>{0, 3, 1, 4, 2, 5});
  CHECK(Tensor::view({DType::F32, {2, 2}}, &data[4], {-4, 1}).values(1, 3) == std::vector<double>{5, 0, 1});
  CHECK(Tensor::view({DType::F32, {2, 2}}, &data[1], {0, 0}).values() == std::vector<double>{1, 1, 1, 1});
}

TEST_CASE("ops are selected by name, family and glob") {
  CHECK(select_ops({"allreduce"}) == select_ops({"all_reduce*"}));
  CHECK(select_ops({"gelu*mul", "silu", "silu"}).size() == 3);
  CHECK(select_ops({"attention"}) == std::vector{&find_op("attention")});
  CHECK(select_ops({"all"}).size() == all_ops().size());
  CHECK_MENTIONS(refusal_of([] { select_ops({"activations"}); }), "did you mean 'activation'");
}

}  // namespace
}  // namespace kassay::test
