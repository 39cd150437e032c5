#include <doctest/doctest.h>
#include <fmt/core.h>

#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "support/errors.h"
#include "support/oracles.h"
#include "support/real.h"

namespace kassay::test {
namespace {

// One row of each output, before any rounding.
std::map<std::string, std::vector<Real>> witness(const Problem& problem, Index row) {
  const Index m = problem.dim("m"), n = problem.dim("n");
  std::vector<Real> s(n), y(n);
  Real squares = 0, largest = 0;
  for (Index j = 0; j < n; ++j) {
    s[j] = problem.input("residual").at(row * n + j);
    for (Index rank = 0; rank < problem.world(); ++rank)
      s[j] += problem.input("x").at((rank * m + row) * n + j);
    squares += s[j] * s[j];
  }
  const Real root = sqrt(squares / static_cast<double>(n) + problem.parameters.real("eps"));
  for (Index j = 0; j < n; ++j)
    y[j] = s[j] / root * problem.input("weight").at(j) + problem.input("bias").at(j);
  if (!problem.has("q")) return {{"residual_out", s}, {"y", y}};
  for (Index j = 0; j < n; ++j) {
    y[j] = y[j] * problem.input("xscale").at(j);
    largest = std::max(largest, abs(y[j]));
  }
  const Real scale = largest / problem.parameters.real("qmax");
  for (Real& code : y) code = code / scale;
  return {{"residual_out", s}, {"q", y}, {"yscale", {scale}}};
}

TEST_CASE("the fused ops agree with MPFR on every rank") {
  for (const char* id : {"all_reduce_rmsnorm/bf16/ranks=3,m=5,n=67,eps=0.01/near-eps",
                         "all_reduce_rmsnorm/f16/ranks=8,m=2,n=67/outlier",
                         "all_reduce_rmsnorm_quant/bf16-i8/ranks=6,m=3,n=67/normal",
                         "all_reduce_rmsnorm_quant/f16-e4m3fnuz/ranks=2,m=3,n=67,qmax=224/large-residual"}) {
    const Problem problem = problem_of(id);
    const auto expected = expectations(problem);
    const Index m = problem.dim("m");
    for (Index row = 0; row < problem.world() * m; ++row) {
      for (const auto& output : witness(problem, row % m)) {
        for (std::size_t j = 0; j < output.second.size(); ++j) {
          const Interval got = expected.at(output.first)[row * output.second.size() + j];
          const double truth = output.second[j].to_double();
          INFO(std::string(id), " ", output.first, " ", row, " ", j);
          REQUIRE(std::fabs(got.exact - truth) <= 1e-12 * (1 + std::fabs(truth)));
          REQUIRE((got.lo <= truth && truth <= got.hi));
        }
      }
    }
  }
}

TEST_CASE("the correctly rounded result passes every smoke case, and zeros would not") {
  for (const Op* op : select_ops({"allreduce"})) {
    for (const Case& c : list_cases(*op, Suite::Smoke)) {
      const Problem problem = instantiate(c, 1);
      const Verdict verdict = judge_values(problem, exact_outputs(problem), {.all_conventions = false});
      INFO(c.id(), " ", verdict.reason());
      REQUIRE(verdict.convention == "round-once");
      REQUIRE(verdict.ok());
      for (const OutputFigures& output : verdict.outputs) CHECK_FALSE(output.weak());
    }
  }
}

TEST_CASE("each fp32 convention's result is told from the others") {
  const Problem problem = problem_of("all_reduce_rmsnorm/bf16/ranks=4,m=2,n=2048/normal");
  for (const Behaviour& convention : problem.op->conventions) {
    if (convention.name.starts_with("ring")) continue;
    CHECK(judge_values(problem, exact_outputs(problem, {convention.name})).convention == convention.name);
  }
}

TEST_CASE("a ring's latitude does not excuse a fault in the norm") {
  const Problem problem = problem_of("all_reduce_rmsnorm/bf16/ranks=8,m=1,n=4096/normal");
  for (const char* convention : {"round-once", "round-ranks", "round-ranks-sum"}) {
    const Verdict verdict =
        judge_values(problem, exact_outputs(problem, {convention, {"divisor-n-minus-1"}}));
    INFO(std::string(convention), " passes as ", verdict.convention);
    CHECK_FALSE(verdict.ok());
    CHECK(verdict.diagnosis.find("n - 1") != std::string::npos);
  }
}

TEST_CASE("aiter's preset has its floor and its truncation") {
  const Op& op = find_op("all_reduce_rmsnorm_quant");
  const Rules rules = resolve_policy({"aiter-2025"}, op, {DType::BF16, DType::I8});
  CHECK(rules.conventions == std::vector<std::string>{"round-once"});
  CHECK(rules.allow == std::vector<std::string>{kTruncate});
  CHECK(std::fabs(rules.parameters.real("scale_floor") * 127 / 1e-6 - 1) < kU);
}

TEST_CASE("inconsistent inputs are refused by name") {
  const Problem good = problem_of("all_reduce_rmsnorm/bf16/ranks=2,m=3,n=16/normal");
  const auto with = [&](const std::string& name, const Shape& shape) {
    ProblemRequest request{good.inputs, good.parameters};
    request.inputs[name] = Tensor::generated({DType::BF16, shape}, [](Index, std::span<double>) {});
    return make_problem(*good.op, request);
  };
  CHECK_MENTIONS(test::refusal_of([&] { with("residual", {2, 3, 16}); }), "residual must have shape [m, n]");
  CHECK_MENTIONS(test::refusal_of([&] { with("bias", {15}); }), "bias must have shape [n]");
  CHECK_MENTIONS(test::refusal_of([&] { with("x", {3, 16}); }), "x [3, 16]");
  CHECK_MENTIONS(test::refusal_of([&] { with("x", {9, 3, 16}); }), "1 to 8 ranks");
}

}  // namespace
}  // namespace kassay::test
