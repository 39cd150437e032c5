#include <doctest/doctest.h>

#include "kassay/reference/catalogue.h"
#include "kassay/reference/error/activations.h"
#include "kassay/reference/error/functions.h"
#include "kassay/reference/support/elementary.h"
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

// |got - truth| as a share of what may be missed: so much of the truth, and one subnormal step.
double missed(double got, const Real& truth, double relative) {
  return (abs(got - truth) / (truth * relative + 0x1p-1074)).to_double();
}

TEST_CASE("the elementary functions are as exact as they say") {
  double of_exp = 0, of_distribution = 0;
  for (int i = -1500; i <= 1500; ++i) {
    const double dense_near_0 = std::pow(i / 1500.0, 3);
    for (const double x : {746 * dense_near_0, 709.78 * i / 1500}) {
      if (x <= 709.78) of_exp = std::max(of_exp, missed(elementary::exp(x), exp(Real(x)), 0x1p-52));
    }
    const double x = static_cast<float>(40 * dense_near_0);
    const Real truth = erfc(-x / sqrt(Real(2))) / 2;
    of_distribution = std::max(of_distribution, missed(elementary::normal_distribution(x), truth, 0x1p-49));
  }
  CHECK(of_exp <= 1);
  CHECK(of_distribution <= 1);

  CHECK(elementary::exp(0) == 1);
  CHECK(elementary::normal_distribution(0) == 0.5);
  for (const double far : {746.0, 1e300, kInfinity}) {
    CHECK((elementary::exp(far) == kInfinity && elementary::exp(-far) == 0));
    CHECK((elementary::normal_distribution(far) == 1 && elementary::normal_distribution(-far) == 0));
  }
  CHECK(elementary::exp(709.79) == kInfinity);
  CHECK((std::isnan(elementary::exp(kNaN)) && std::isnan(elementary::normal_distribution(kNaN))));
}

TEST_CASE("an f32 input has the interval that the table gives the same number in bf16") {
  std::vector<std::uint16_t> codes(0x10000);
  std::vector<std::uint32_t> widened_codes(codes.size());
  for (std::uint32_t code = 0; code < codes.size(); ++code) {
    codes[code] = code;
    widened_codes[code] = code << 16;
  }
  const auto differences = [](const Value& a, const Value& b) {
    const auto same = [](double p, double q) { return p == q || (std::isnan(p) && std::isnan(q)); };
    return count_where(a.size(), [&](Index i) {
      return !same(a[i].exact, b[i].exact) || !same(a[i].lo, b[i].lo) || !same(a[i].hi, b[i].hi);
    });
  };
  for (const ActivationForm& form :
       {ActivationForm{Activation::Silu}, ActivationForm{Activation::Gelu},
        ActivationForm{.function = Activation::Gelu, .polynomial_erf = true},
        ActivationForm{Activation::GeluTanh}, ActivationForm{Activation::GeluQuick}}) {
    CHECK(differences(Activator(form, DType::BF16)(std::as_bytes(std::span(codes))),
                      Activator(form, DType::F32)(std::as_bytes(std::span(widened_codes)))) == 0);
  }
  // One infinity takes a whole row out of the sigmoid's vector loop.
  const auto ramp = [](Index size) {
    return Value::of({1, size}, [](Index i) {
      return i < 2000 ? around(std::pow((i - 1000) / 100.0, 3), 1e-3 * (i % 3)) : exactly(kInfinity);
    });
  };
  CHECK(differences(sigmoid(ramp(2000)), sigmoid(ramp(2001))) == 0);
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
