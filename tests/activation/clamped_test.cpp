#include <doctest/doctest.h>

#include "kassay/reference/catalogue.h"
#include "support/errors.h"
#include "support/oracles.h"
#include "support/real.h"

namespace kassay::test {
namespace {

double clamped_witness(const Problem& p, Index i) {
  const Values& v = p.parameters;
  const Index n = p.dim("n"), at = v.flag("interleaved") ? 2 * i : i / n * 2 * n + i % n;
  const double gate = p.input("x").at(at), up = p.input("x").at(at + (v.flag("interleaved") ? 1 : n));
  const double limit = v.real("limit");
  const Real g = v.word("clamped") == "gate" ? std::min(gate, limit) : gate;
  const Real f = g / (1 + exp(-g * v.real("alpha")));
  return (std::min(f, Real(limit)) * (Real(std::clamp(up, -limit, limit)) + v.real("addend"))).to_double();
}

TEST_CASE("swiglu_clamped agrees with MPFR") {
  for (const char* rest :
       {"bf16/m=3,n=467/normal", "f32/m=3,n=67,alpha=1,limit=10,addend=0,interleaved=0/limits",
        "f16/m=3,n=67,limit=2.5,addend=-0.5,clamped=activation/limits"}) {
    const Problem problem = problem_of(std::string("swiglu_clamped/") + rest);
    const std::vector<Interval> y = expectations(problem)["y"];
    for (Index i = 0; i < std::ssize(y); ++i) {
      const double truth = clamped_witness(problem, i);
      INFO(rest, " ", i);
      REQUIRE(std::fabs(y[i].exact - truth) <= 1e-13 * std::fabs(truth));
      REQUIRE((y[i].lo <= truth && truth <= y[i].hi));
    }
  }
}

TEST_CASE("a clamp keeps NaN, or under nan-clamped may give its limit") {
  const std::vector<double> x{kNaN, 0};
  const Problem problem =
      make_problem(find_op("swiglu_clamped"), {{{"x", Tensor::from_values({DType::F32, {2}}, x)}}});
  CHECK(std::isnan(expectations(problem)["y"][0].lo));
  const Interval lost = expectations(problem, {"round-once", {"nan-clamped"}})["y"][0];
  CHECK((std::isnan(lost.exact) && lost.lo > 6.999 && lost.hi < 7));
}

TEST_CASE("a lost NaN in up gives either limit, and nothing between them") {
  const std::vector<double> x{1, kNaN};
  const Problem problem =
      make_problem(find_op("swiglu_clamped"), {{{"x", Tensor::from_values({DType::F32, {2}}, x)}}});
  const double f = 1 / (1 + std::exp(-1.702));
  for (const double up : {7.0, -7.0, kNaN}) CHECK(judge_values(problem, {{"y", {f * (up + 1)}}}).ok());
  for (const double up : {0.0, 6.0}) CHECK_FALSE(judge_values(problem, {{"y", {f * (up + 1)}}}).ok());
}

TEST_CASE("swiglu_clamped refuses an odd width and a limit of 0") {
  const std::vector<double> x{1, 2, 3};
  const TensorMap odd{{"x", Tensor::from_values({DType::F32, {3}}, x)}};
  CHECK_MENTIONS(refusal_of([&] { make_problem(find_op("swiglu_clamped"), {odd}); }), "3 where 2n belongs");
  CHECK_MENTIONS(refusal_of([] { problem_of("swiglu_clamped/limit=0"); }), "limit");
}

}  // namespace
}  // namespace kassay::test
