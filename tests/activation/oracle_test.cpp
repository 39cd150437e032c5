#include <doctest/doctest.h>

#include "kassay/reference/catalogue.h"
#include "support/oracles.h"
#include "support/real.h"

namespace kassay::test {
namespace {

Real activate(const std::string& op, const Real& x) {
  if (op.find("silu") != std::string::npos) return x / (1 + exp(-x));
  if (op == "gelu_quick") return x / (1 + exp(-Real("1.702") * x));
  if (op == "gelu" || op == "gelu_and_mul") return x / 2 * (1 + erf(x / sqrt(Real(2))));
  return x / 2 * (1 + tanh(sqrt(2 / acos(Real(-1))) * (x + Real("0.044715") * x * x * x)));
}

double witness(const Problem& problem, Index i) {
  const Tensor& x = problem.input("x");
  const Index n = problem.dim("n");
  if (x.shape()[1] == n) return activate(problem.op->name, x.at(i)).to_double();
  const Index gate = i / n * 2 * n + i % n;
  const Real product = activate(problem.op->name, x.at(gate)) * x.at(gate + n);
  if (!problem.has("scale")) return product.to_double();
  const double qmax = problem.parameters.real("qmax");
  return std::clamp((product / problem.input("scale").at(0)).to_double(), -qmax, qmax);
}

Interval at(const std::string& op, double x, DType dtype = DType::BF16) {
  const Problem problem = make_problem(find_op(op), {{{"x", Tensor::from_values({dtype, {1}}, {&x, 1})}}});
  return expectations(problem)["y"][0];
}

TEST_CASE("every activation agrees with MPFR") {
  for (const Op* op : select_ops({"silu", "*silu_and_mul", "gelu*"})) {
    for (const char* dtype : {"bf16", "f16", "f32"}) {
      const Problem problem = problem_of(op->name + "/" + dtype + "/m=3,n=67/normal");
      const std::vector<Interval> y = expectations(problem)["y"];
      for (Index i = 0; i < std::ssize(y); ++i) {
        const double truth = witness(problem, i);
        INFO(op->name, " ", dtype, " ", i);
        REQUIRE(std::fabs(y[i].exact - truth) <= 1e-13 * std::fabs(truth));
        REQUIRE(y[i].lo <= truth);
        REQUIRE(y[i].hi >= truth);
      }
    }
  }
}

TEST_CASE("the correctly rounded result passes every smoke case, and few others would") {
  for (const Op* op : select_ops({"silu", "*silu_and_mul", "gelu*"})) {
    for (const Case& c : list_cases(*op, Suite::Smoke)) {
      const Problem problem = instantiate(c, 1);
      const Verdict verdict = judge_values(problem, exact_outputs(problem), {.all_conventions = false});
      INFO(c.id(), " ", verdict.reason());
      REQUIRE(verdict.ok());
      const OutputFigures& y = verdict.outputs.front();
      // A cancelled gate has no sure sign, so its product with an infinity may be anything.
      CHECK((y.outside_domain == 0 || c.pattern == "specials"));
      if (c.pattern == "normal" && c.dtypes.front() == DType::BF16 && y.judged > 1000) {
        CHECK(y.single_legal > 0.9 * static_cast<double>(y.judged));
      }
    }
  }
}

TEST_CASE("non-finite inputs and the negative tail") {
  CHECK(std::isnan(at("gelu", kNaN).lo));
  CHECK(at("silu", kInfinity).lo == kInfinity);
  const Interval limit = at("gelu", -kInfinity);
  CHECK((std::isnan(limit.exact) && limit.lo == 0 && limit.hi == 0));
  CHECK(at("gelu", -6).hi >= 0);   // 1 + erf has cancelled to 0 in fp32
  CHECK(at("silu", -20).hi < 0);   // nothing cancels in silu
  CHECK(at("silu", -89).hi == 0);  // exp(89) overflows
}

}  // namespace
}  // namespace kassay::test
