#include <doctest/doctest.h>

#include "kassay/reference/catalogue.h"
#include "support/errors.h"
#include "support/oracles.h"
#include "support/real.h"

namespace kassay::test {
namespace {

// The formula, one element at a time.
Real by_formula(const Problem& problem, Index expert, Index i, Index j) {
  const Index n = problem.dim("n"), k = problem.dim("k");
  const auto block = [&](const char* name, Index at) {
    const Index extent = problem.parameters.integer(name);
    return extent == 0 ? 0 : at / extent;
  };
  Real sum(0.0);
  for (Index l = 0; l < k; ++l) {
    Real term = Real(problem.input("a").at(i * k + l)) * problem.input("b").at((expert * n + j) * k + l);
    if (problem.has("a_scale")) {
      const Shape& shape = problem.type("a_scale").shape;
      term = term * problem.input("a_scale").at(i % shape[0] * shape[1] + block("a_block_k", l));
    }
    if (problem.has("b_scale")) {
      const Index row = expert * problem.dim("b_rows") + block("b_block_n", j);
      term = term * problem.input("b_scale").at(row * problem.dim("b_blocks") + block("b_block_k", l));
    }
    sum = sum + term;
  }
  if (problem.has("alpha")) sum = sum * problem.input("alpha").at(0);
  return problem.has("bias") ? sum + problem.input("bias").at(j) : sum;
}

Tensor ones(DType dtype, const Shape& shape) {
  return Tensor::from_values({dtype, shape}, std::vector<double>(element_count(shape), 1));
}

Tensor row_of(DType dtype, const std::vector<double>& values) {
  return Tensor::from_values({dtype, {1, std::ssize(values)}}, values);
}

Interval dot_of(const std::vector<double>& a, const std::vector<double>& b) {
  const TensorMap inputs{{"a", row_of(DType::BF16, a)}, {"b", row_of(DType::BF16, b)}};
  return expectations(make_problem(find_op("gemm"), {inputs}))["y"].at(0);
}

}  // namespace

TEST_CASE("the three products agree with MPFR") {
  for (const char* id :
       {"gemm/f16/m=3,n=5,k=601,with=bias", "gemm/f32/m=131,n=259,k=2", "gemm/bf16/m=2,n=70,k=9",
        "gemm_scaled/bf16-i8/m=3,n=5,k=300,per_token=0,with=bias",
        "gemm_scaled/f32-e4m3fn/m=3,n=7,k=530,a_block_k=100,b_block_n=3,b_block_k=384",
        "gemm_scaled/f16-e2m1/"
        "m=2,n=3,k=280,a_block_k=16,b_block_n=1,b_block_k=32,dtype.a_scale=e4m3fn,dtype.b_scale=e8m0,with="
        "alpha",
        "gemm_grouped/bf16-bf16/rows=0+130+0+2,spare=3,n=3,k=5",
        "gemm_grouped/bf16-e5m2/"
        "rows=2+0+3,n=70,k=40,with=a_scale+b_scale,a_block_k=32,b_block_n=64,b_block_k=16"}) {
    INFO(id);
    const Problem problem = problem_of(id);
    const std::vector<double> y = exact_outputs(problem)["y"];
    const std::vector<Index> offsets = problem.has("offsets") ? problem.input("offsets").integers()
                                                              : std::vector<Index>{0, problem.dim("m")};
    double worst = 0;
    for (Index expert = 0, n = problem.dim("n"); expert + 1 < std::ssize(offsets); ++expert) {
      for (Index at = offsets[expert] * n; at < offsets[expert + 1] * n; ++at) {
        const double wanted = by_formula(problem, expert, at / n, at % n).to_double();
        worst = at_least(std::fabs(y[at] - wanted) / (1 + std::fabs(wanted)), worst);
      }
    }
    CHECK(worst < 1e-12);
  }
}

TEST_CASE("special values follow IEEE 754, and a sum that may overflow is not judged") {
  CHECK(std::isnan(dot_of({kNaN, 1}, {0, 1}).lo));
  CHECK(std::isnan(dot_of({kInfinity, 1}, {0, 1}).lo));
  CHECK(std::isnan(dot_of({kInfinity, kInfinity}, {1, -1}).lo));
  CHECK(dot_of({kInfinity, 1}, {-2, 1}).hi == -kInfinity);
  const Interval cancelled = dot_of({0x1p100, 0x1p100}, {0x1p28, -0x1p28});
  CHECK((cancelled.lo == -kInfinity && cancelled.hi == kInfinity));
  // A subnormal factor may be flushed.
  const Interval tiny = dot_of({0x1p-130}, {0x1p100});
  CHECK((tiny.lo <= 0 && tiny.hi >= 0x1p-30));
  CHECK(dot_of({}, {}).hi == 0);
}

TEST_CASE("scales of the wrong shape are refused, with the rule") {
  const auto refusal = [](const Shape& a_scale, const Shape& b_scale, const Values& parameters) {
    const TensorMap inputs{{"a", ones(DType::E4M3FN, {5, 300})},
                           {"b", ones(DType::E4M3FN, {200, 300})},
                           {"a_scale", ones(DType::F32, a_scale)},
                           {"b_scale", ones(DType::F32, b_scale)}};
    return refusal_of([&] { make_problem(find_op("gemm_scaled"), {inputs, parameters}); });
  };
  const Values blocks{{"a_block_k", "128"}, {"b_block_n", "128"}, {"b_block_k", "128"}};
  CHECK(refusal({1}, {1}, {}) == "(accepted)");
  CHECK(refusal({5, 3}, {2, 3}, blocks) == "(accepted)");
  CHECK_MENTIONS(refusal({4, 1}, {1}, {}), "a_scale is [4, 1], but must be [5, 1] or [1, 1]");
  CHECK_MENTIONS(refusal({5, 2}, {2, 3}, blocks), "a_scale is [5, 2], but must be [5, 3]");
  CHECK_MENTIONS(refusal({5, 3}, {1}, {}), "it would fit a_block_k = 128");
  CHECK_MENTIONS(refusal({3, 5}, {2, 3}, blocks), "it looks transposed");
  CHECK_MENTIONS(refusal({5, 3}, {3, 2}, blocks), "b_scale is [3, 2], but must be [2, 3]");
  CHECK_MENTIONS(refusal({1, 5}, {1}, {}), "it looks transposed");
  CHECK_MENTIONS(refusal({5, 1}, {4, 1}, {}), "it would fit b_block_n = 64");
  CHECK_MENTIONS(refusal({5, 3}, {200}, blocks), "b_scale is [200, 1], but must be [2, 3]");
  for (const Shape& by_channel : {Shape{200}, Shape{200, 1}, Shape{1, 200}})
    CHECK(refusal({5}, by_channel, {}) == "(accepted)");
}

TEST_CASE("shapes that disagree and bad offsets are refused") {
  const TensorMap transposed{{"a", ones(DType::F16, {5, 8})}, {"b", ones(DType::F16, {8, 4})}};
  CHECK_MENTIONS(refusal_of([&] { make_problem(find_op("gemm"), {transposed}); }),
                 "b must have shape [n, k]");
  const auto refusal = [](const std::vector<double>& offsets) {
    const TensorMap inputs{{"a", ones(DType::F16, {5, 8})},
                           {"b", ones(DType::F16, {3, 4, 8})},
                           {"offsets", Tensor::from_values({DType::I64, {std::ssize(offsets)}}, offsets)}};
    return refusal_of([&] { make_problem(find_op("gemm_grouped"), {inputs}); });
  };
  CHECK(refusal({0, 0, 5, 5}) == "(accepted)");
  CHECK_MENTIONS(refusal({0, 3, 2, 5}), "offsets must not fall, but offsets[2] is 2 after 3");
  CHECK_MENTIONS(refusal({0, 3, 4, 6}), "offsets ends at 6, past the 5 rows of a");
  CHECK_MENTIONS(refusal({-1, 3, 4, 5}), "offsets must start at 0");
  CHECK_MENTIONS(refusal({2, 4, 5}), "offsets must have shape [E+1]");
}

}  // namespace kassay::test
