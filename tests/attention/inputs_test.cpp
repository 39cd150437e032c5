// What is refused, and what is legal at the edges.
#include "kassay/reference/catalogue.h"
#include "kassay/reference/error/value.h"
#include "mla/helpers.h"
#include "support/errors.h"

namespace kassay::test {
namespace {

Tensor shaped(DType dtype, const Shape& shape, std::vector<double> values = {}) {
  values.resize(element_count(shape));
  return Tensor::from_values({dtype, shape}, values);
}

std::string refusal_with(const Problem& good, const TensorMap& inputs) {
  return refusal_of([&] { changed(good, inputs); });
}

TEST_CASE("bad pages, lengths and scales are refused, with the tensor and the rule") {
  const Problem good = problem_of("attention_paged/bf16/heads=4,kv_heads=2,q=1+2,kv=5+3,page=4,dim=8");
  const auto table = [&](const std::vector<double>& pages) {
    return refusal_with(good, {{"block_table", shaped(DType::I32, {2, 2}, pages)}});
  };
  CHECK_MENTIONS(table({1, 6, 2, 0}), "block_table[0, 1] is 6, but k_cache has 6 pages");
  CHECK_MENTIONS(table({1, 2, -1, 0}), "block_table[1, 0] is -1");
  // Sequences may share pages, and entries past the end are not read.
  CHECK(table({1, 2, 1, -1}) == "(accepted)");
  CHECK_MENTIONS(refusal_with(good, {{"kv_lens", integers({13, 3})}}),
                 "kv_lens[0] is 13, but must be from 0 to 12");
  CHECK_MENTIONS(refusal_with(good, {{"kv_lens", integers({5, -1})}}), "kv_lens[1] is -1");
  CHECK_MENTIONS(refusal_with(good, {{"qo_indptr", integers({0, 2, 1})}}), "qo_indptr must not decrease");
  CHECK_MENTIONS(refusal_with(good, {{"qo_indptr", integers({0, 1, 4})}}), "past the 3 tokens of q");
  CHECK_MENTIONS(refusal_with(good, {{"k_scale", shaped(DType::F32, {3})}}), "k_scale has 3 elements");
  CHECK_MENTIONS(refusal_with(good, {{"v_scale", shaped(DType::F32, {}, {kNaN})}}), "v_scale[0] is nan");
  CHECK_MENTIONS(refusal_with(good, {{"sinks", shaped(DType::F32, {2})}}), "sinks must have shape [Hq]");
}

TEST_CASE("heads that form no groups are refused") {
  const Problem good = problem_of("attention/bf16/heads=4,q=1,kv=2,dim=8");
  const Tensor three = shaped(DType::BF16, {1, 3, 2, 8});
  CHECK_MENTIONS(refusal_with(good, {{"k", three}, {"v", three}}),
                 "k has 3 heads, which must divide the 4 heads of q");
  CHECK_MENTIONS(refusal_with(good, {{"v", three}}), "v must have shape [B, Hkv, L, Dv]");
  CHECK_MENTIONS(refusal_of([] { problem_of("attention/bf16/heads=4,kv_heads=3"); }), "kv_heads is 3");
  CHECK(make_problem(*good.op, {good.inputs}).parameters.real("softmax_scale") ==
        doctest::Approx(std::sqrt(0.125)));
}

TEST_CASE("sparse indices are slots or -1, and the cache may be flat") {
  const Problem good = problem_of("mla_decode_sparse/bf16/heads=1,kv=2,page=8,dim=9");
  const auto indices = [&](double index) {
    return refusal_with(good, {{"indices", shaped(DType::I32, {1, 2}, {1, index})}});
  };
  CHECK_MENTIONS(indices(8), "indices[0, 1] is 8, but must be -1 or one of the 8 slots of kv");
  CHECK_MENTIONS(indices(-2), "indices[0, 1] is -2");
  for (const Shape& shape : {Shape{8, 9}, Shape{8, 1, 9}, Shape{2, 4, 9}})
    CHECK(exact_outputs(changed(good, {{"kv", good.input("kv").viewed_as({DType::BF16, shape})}})) ==
          exact_outputs(good));
}

TEST_CASE("NaN in V must reach its column in the rows that see it, and no other column") {
  const Problem good = problem_of("attention/bf16/heads=1,q=2,kv=2,dim=2,causal=1");
  const auto expected =
      expectations(changed(good, {{"v", shaped(DType::BF16, {1, 1, 2, 2}, {1, 2, kNaN, 4})}}));
  const std::vector<Interval>& out = expected.at("out");
  CHECK(state_of(out[0]) == State::MayBeNaN);
  CHECK(state_of(out[2]) == State::NaN);
  for (const Interval x : {out[1], out[3], expected.at("lse")[1]}) CHECK(state_of(x) == State::Ordinary);
}

TEST_CASE("a sink of -Inf or far below is none, and one of NaN is not judged") {
  const Problem plain = problem_of("attention/bf16/heads=3,q=1,kv=9,dim=4");
  const auto with =
      expectations(changed(plain, {{"sinks", shaped(DType::F32, {3}, {-kInfinity, -1e30, kNaN})}}));
  const std::vector<Interval> without = expectations(plain).at("out");
  for (const Index i : {0, 4}) {
    CHECK(with.at("out")[i].exact == doctest::Approx(without[i].exact).epsilon(1e-12));
    CHECK(with.at("out")[i].hi == doctest::Approx(without[i].hi).epsilon(1e-3));
  }
  CHECK(state_of(with.at("out")[8]) == State::Unjudged);
}

TEST_CASE("every listed case is valid and fits a GPU, and has one type for K and V") {
  for (const Op* op : select_ops({"attention*"})) {
    for (const Case& c : list_cases(*op, Suite::Full)) {
      INFO(c.id());
      const Problem problem = instantiate(c, 0);
      CHECK(problem.bytes() < 0x1p35);
      CHECK(problem.parameters.word("empty_row") == "-inf");
      if (problem.has("k_cache")) CHECK(problem.dtype("k_cache") == problem.dtype("v_cache"));
    }
  }
}

}  // namespace
}  // namespace kassay::test
