#include <doctest/doctest.h>
#include <fmt/core.h>

#include "kassay/reference/cases/random.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "support/errors.h"
#include "support/oracles.h"
#include "support/real.h"

namespace kassay::test {
namespace {

using Terms = std::vector<double>;
using Names = std::vector<std::string>;

Problem sum_of(const Tensor& x) { return make_problem(find_op("all_reduce"), {{{"x", x}}}); }

// Every rank gets add(the terms of an element, its position).
template <class Add>
Verdict judge_sum(const Problem& problem, Add add, const Policy& policy = {}) {
  const std::vector<double> x = problem.input("x").values();
  const Index world = problem.world(), size = std::ssize(x) / world;
  std::vector<double> y(x.size());
  Terms terms(world);
  for (Index i = 0; i < size; ++i) {
    for (Index rank = 0; rank < world; ++rank) terms[rank] = x[rank * size + i];
    const double sum = add(terms, i);
    for (Index rank = 0; rank < world; ++rank) y[rank * size + i] = sum;
  }
  return judge_values(problem, {{"y", y}}, {.policy = policy});
}

double add_from(Index first, const Terms& terms, DType accumulator, Rounding mode = Rounding::NearestEven) {
  double sum = 0;
  for (std::size_t turn = 0; turn < terms.size(); ++turn) {
    sum = round_to(accumulator, round_to(DType::F32, sum + terms[(first + turn) % terms.size()]), mode);
  }
  return sum;
}

Interval legal(const Terms& terms, DType dtype, const std::string& convention) {
  const Problem problem = sum_of(Tensor::from_values({dtype, {std::ssize(terms), 1, 1}}, terms));
  return rounded(expectations(problem, {convention})["y"][0], Rounder(dtype));
}

TEST_CASE("the sum agrees with MPFR") {
  for (const char* dtype : {"bf16", "f16", "f32"}) {
    for (const char* pattern : {"normal", "magnitudes", "cancelling", "zeros"}) {
      const Problem problem = problem_of(fmt::format("all_reduce/{}/ranks=7,m=3,n=67/{}", dtype, pattern));
      const std::vector<double> x = problem.input("x").values();
      for (const char* convention : {"round-once", "ring"}) {
        const std::vector<Interval> y = expectations(problem, {convention})["y"];
        for (Index i = 0; i < 201; ++i) {
          Real sum = 0;
          double size = 0;
          for (Index rank = 0; rank < 7; ++rank) {
            sum += x[rank * 201 + i];
            size += std::fabs(x[rank * 201 + i]);
          }
          INFO(fmt::format("{} {} {} {}", dtype, pattern, convention, i));
          REQUIRE(std::fabs(y[i].exact - sum.to_double()) <= 1e-15 * size);
          REQUIRE((y[i].lo <= sum.to_double() && sum.to_double() <= y[i].hi));
        }
      }
    }
  }
}

TEST_CASE("a sum that is exact in any order has one legal value under every convention") {
  for (const char* dtype : {"bf16", "f16", "f32"}) {
    const Problem problem = problem_of(fmt::format("all_reduce/{}/ranks=8,m=2,n=999/integers", dtype));
    const std::vector<double> exact = exact_outputs(problem)["y"];
    for (const Behaviour& convention : problem.op->conventions) {
      const std::vector<Interval> y = expectations(problem, {convention.name})["y"];
      for (std::size_t i = 0; i < y.size(); ++i) REQUIRE((y[i].lo == exact[i] && y[i].hi == exact[i]));
    }
  }
}

TEST_CASE("each algorithm is recognised") {
  const Problem problem = problem_of("all_reduce/bf16/ranks=4,m=3,n=1000/cancelling");
  const auto one_shot = [](const Terms& terms, Index) { return add_from(0, terms, DType::F32); };
  // 375 packs: three owners have 93, and the last has 96.
  const auto two_shot = [](const Terms& terms, Index i) {
    return add_from(std::min<Index>(i / 8 / 93, 3), terms, DType::F32);
  };
  const auto ring = [](const Terms& terms, Index i) { return add_from(i / 750 + 1, terms, DType::BF16); };
  CHECK(judge_sum(problem, one_shot).conventions == Names{"round-once", "rank-order", "ring"});
  CHECK(judge_sum(problem, two_shot).conventions == Names{"round-once", "owner-rotated", "ring"});
  CHECK(judge_sum(problem, ring).conventions == Names{"ring"});
  CHECK(judge_sum(problem, two_shot, {"vllm"}).ok());
  CHECK(judge_sum(problem, ring, {"nccl"}).ok());
  CHECK_FALSE(judge_sum(problem, ring, {"vllm"}).ok());
}

TEST_CASE("aiter's roundings pass under their presets") {
  const Problem problem = problem_of("all_reduce/bf16/ranks=8,m=2,n=512/normal");
  const auto stored = [](Rounding mode) {
    return [=](const Terms& terms, Index) {
      return round_to(DType::BF16, add_from(0, terms, DType::F32), mode);
    };
  };
  CHECK(judge_sum(problem, stored(Rounding::TiesAway), {"aiter-2025"}).convention == "rank-order+ties-away");
  CHECK(judge_sum(problem, stored(Rounding::Truncate), {"aiter"}).ok());
  CHECK_FALSE(judge_sum(problem, stored(Rounding::Truncate), {"aiter-2025"}).ok());
}

TEST_CASE("truncation does not pass for a ring") {
  for (const int ranks : {2, 3, 4, 8}) {
    const Verdict at_the_store =
        judge_sum(problem_of(fmt::format("all_reduce/bf16/ranks={},m=1,n=1024/normal", ranks)),
                  [](const Terms& terms, Index) {
                    return round_to(DType::BF16, add_from(0, terms, DType::F32), Rounding::Truncate);
                  });
    const Verdict at_each_hop = judge_sum(
        problem_of(fmt::format("all_reduce/bf16/ranks={},m=2,n=4096/normal", ranks)),
        [](const Terms& terms, Index) { return add_from(1, terms, DType::BF16, Rounding::Truncate); });
    for (const Verdict& verdict : {at_the_store, at_each_hop}) {
      INFO(ranks, " ranks: ", verdict.diagnosis);
      CHECK_FALSE(verdict.ok());
      CHECK(verdict.diagnosis.find("--allow truncate") != std::string::npos);
    }
  }
}

TEST_CASE("a bias inside a ring's interval fails the bias test") {
  const Verdict verdict =
      judge_sum(problem_of("all_reduce/bf16/ranks=8,m=4,n=4096/one-sign"),
                [](const Terms& terms, Index) { return add_from(0, terms, DType::F32) * 1.004; }, {"ring"});
  REQUIRE(verdict.findings.size() == 1);
  CHECK(verdict.findings.front().test == "bias");
}

TEST_CASE("a ring passes where its errors line up") {
  constexpr Index kSize = 16384;
  constexpr Random kRandom(5);
  const auto large = [&](Index i) { return kRandom.uniform(i, 1, 1.5); };
  const std::map<std::string, std::function<double(Index rank, Index i)>> inputs{
      {"the same on every rank", [&](Index, Index i) { return kRandom.normal(i); }},
      {"multiples of one tensor", [&](Index rank, Index i) { return (rank + 1.0) * kRandom.normal(i); }},
      {"constants", [](Index rank, Index) { return 0.1 * (rank + 1.0); }},
      {"ramps", [](Index rank, Index i) { return 0.37 * (rank + i + 0.0); }},
      {"one varies", [&](Index rank, Index i) { return rank == 0 ? large(i) : 0.026; }},
      {"every other is zero",
       [&](Index rank, Index i) { return (i % 2) * (rank == 0 ? 4 * large(i) : 0.416); }},
      {"absorbed", [&](Index rank, Index i) { return large(rank * kSize + i) * (rank == 0 ? 1 : 0.002); }},
      {"a few steps",
       [&](Index rank, Index i) { return large(rank * kSize + i) * (rank == 0 ? 1 : 0.0075); }},
      {"equal small terms",
       [&](Index rank, Index i) { return rank == 0 ? large(i) : kRandom.uniform(-i) / 16; }}};
  for (const auto& input : inputs) {
    for (const Index world : {4, 8}) {
      const Problem problem =
          sum_of(Tensor::generated({DType::BF16, {world, 1, kSize}},
                                   each([&](Index i) { return input.second(i / kSize, i % kSize); })));
      for (const Index first : {0, 1, 3}) {
        const auto ring = [=](const Terms& terms, Index) { return add_from(first, terms, DType::BF16); };
        const Verdict verdict = judge_sum(problem, ring, {"ring"});
        INFO(input.first, ", ", world, " ranks from ", first, ": ", verdict.reason());
        CHECK(verdict.ok());
      }
    }
  }
}

TEST_CASE("non-finite terms and overflow") {
  for (const char* convention : {"round-once", "rank-order", "owner-rotated", "ring"}) {
    CHECK(std::isnan(legal({1, kNaN, 2}, DType::BF16, convention).lo));
    CHECK(std::isnan(legal({kInfinity, 1, -kInfinity}, DType::BF16, convention).lo));
    CHECK(legal({1, kInfinity, -2}, DType::BF16, convention).lo == kInfinity);
    CHECK(legal({60000, 60000}, DType::F16, convention).lo == kInfinity);
  }
  CHECK(legal({60000, 60000, -60000}, DType::F16, "round-once").hi == 60000);
  CHECK(legal({60000, 60000, -60000}, DType::F16, "ring").hi == kInfinity);
  CHECK(legal({0x1p-130, 0x1p-131}, DType::BF16, "rank-order").lo == 0);
  CHECK(legal({0x1p-24, 0x1p-24}, DType::F16, "ring").lo == 0x1p-23);
}

TEST_CASE("x must hold 1 to 8 ranks, and may be empty") {
  const auto zeros = [](const Shape& shape) {
    return Tensor::generated({DType::F16, shape}, each([](Index) { return 0.0; }));
  };
  for (const Index world : {0, 9}) {
    CHECK_MENTIONS(test::refusal_of([&] {
                     sum_of(zeros({world, 2, 8}));
                   }),
                   "x must stack the inputs of 1 to 8 ranks");
  }
  CHECK_THROWS_AS(parse_case("all_reduce/ranks=9"), InputError);
  CHECK(expectations(sum_of(zeros({2, 0, 8})))["y"].empty());
  CHECK(expectations(sum_of(zeros({2, 3, 0})))["y"].empty());
}

}  // namespace
}  // namespace kassay::test
