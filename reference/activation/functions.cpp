// Every function here is x·Φ(x), for a gate Φ that rises from 0 to 1.
#include "kassay/reference/activation/functions.h"

#include <map>
#include <mutex>
#include <numbers>

#include "kassay/reference/formats/codec.h"

namespace kassay::activation {
namespace {

constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kCubic = 0.044715;  // Hendrycks and Gimpel, 2016
constexpr double kQuick = 1.702;     // the same paper
// Past this every gate is 0 or 1 in f64, and below it no error term overflows.
constexpr double kSaturated = 1000;

double sigmoid(double a) { return 1 / (1 + std::exp(-a)); }

// The relative error that exp(-a) hands to 1 + exp(-a), when `a` has been through some roundings.
double sigmoid_error(double a, double gate, int argument_roundings) {
  return (exp_error(a) + argument_roundings * kU * std::fabs(a)) * (1 - gate);
}

// 1 / (1 + exp(-a)): an addition and a division. It may flush to 0, as it does once exp(-a) overflows.
Interval logistic_gate(double a, int argument_roundings) {
  const double gate = sigmoid(a);
  return in_fp32(exactly(gate), sigmoid_error(a, gate, argument_roundings) + kU + kMathError);
}

// (1 + erf(x/√2)) / 2. The sum cancels for negative x, so the error is absolute: erf's own, taken at 1, and
// two roundings of its argument, which erf'(a)·a ≤ 1/2 turns into u. Then the addition.
Interval erf_gate(double x, bool polynomial) {
  // Abramowitz and Stegun 7.1.26 in fp32, where it cancels near 0: the formula's own 2.5u, two roundings of t
  // at a slope of 3.5, five steps of Horner's rule, and the product with exp.
  constexpr double kPolynomialError = (2.5 + 7 + 5 + 1) * kU + kMathError;
  const double gate = std::erfc(-x / std::numbers::sqrt2) / 2;
  return around(gate, ((polynomial ? kPolynomialError : kMathError) + kU) / 2 + kU * gate);
}

double tanh_argument(double x) { return kRootTwoOverPi * (x + kCubic * x * x * x); }

// (1 + tanh a) / 2 = sigmoid(2a). Kernels use tanhf, sigmoid, or 1 - 2/(1 + exp 2a), whose division and two
// additions err by an absolute amount that also covers the others. The argument takes seven roundings.
Interval tanh_gate(double x) {
  const double a = 2 * tanh_argument(x);
  const double gate = sigmoid(a);
  return around(gate, sigmoid_error(a, gate, 7) * gate + kMathError + 2 * kU);
}

// aiter's gelu_fast: the [7/6] Padé approximant of tanh, and ±1 from 3.8 on.
Interval rational_tanh_gate(double x) {
  constexpr double kCutOff = 3.8;
  const auto gate_at = [](double a) {
    const double s = a * a;
    const double ratio =
        a * (135135 + s * (17325 + s * (378 + s))) / (135135 + s * (62370 + s * (3150 + s * 28)));
    return exactly((1 + (std::fabs(a) >= kCutOff ? std::copysign(1, a) : ratio)) / 2);
  };
  const Interval a = widened(exactly(tanh_argument(x)), roundings(7));
  // Each polynomial takes up to ten roundings.
  return widened(hull(hull(gate_at(a.exact), gate_at(a.lo)), gate_at(a.hi)), kU,
                 (roundings(20) + kMathError) / 2);
}

// The gate with any of its steps rounded to the storage type, as eager PyTorch and vLLM's gelu_new do.
Interval stepwise_gate(const Arithmetic& arithmetic, double x) {
  const Rounder round(arithmetic.storage, arithmetic.rounding);
  const auto step = [&](Interval value) {
    value = in_fp32(value, 2 * kU);  // the operation, and a constant's own rounding
    return hull(value, rounded(value, round));
  };
  const auto rising = [&](auto function, Interval a, double error) {
    return step(widened({function(a.exact), function(a.lo), function(a.hi)}, error));
  };
  const auto half_of_one_plus = [&](Interval t) { return step(exactly(1) + t) * 0.5; };

  if (arithmetic.function == Function::Gelu) {
    const Interval a = step(exactly(x / std::numbers::sqrt2));
    return half_of_one_plus(rising([](double v) { return std::erf(v); }, a, kMathError));
  }
  if (arithmetic.function == Function::GeluTanh) {
    x = std::fmax(-30, std::fmin(x, 30));  // tanh is ±1 long before x³ overflows f16
    const Interval cube = step(step(exactly(x * x)) * x);
    const Interval as_new = step(step(exactly(x) + step(cube * kCubic)) * kRootTwoOverPi);
    const Interval factor = step(exactly(1) + step(step(exactly(kCubic * x)) * x));
    const Interval as_fast = step(step(exactly(kRootTwoOverPi * x)) * factor);
    return half_of_one_plus(rising([](double v) { return std::tanh(v); }, hull(as_new, as_fast), kMathError));
  }
  const Interval a = arithmetic.function == Function::Silu ? exactly(x) : step(exactly(kQuick * x));
  const Interval whole = rising(sigmoid, a, exp_error(a.exact) + kU + kMathError);
  if (a.exact < -100) return whole;  // exp(-a) overflows fp32, and `whole` has the 0 that follows.
  // Or in three steps: exp(-a), 1 + exp(-a), and a division.
  const Interval power = rising([](double v) { return std::exp(v); }, a * -1, exp_error(a.exact));
  const Interval sum = step(exactly(1) + power);
  return hull(whole, step(widened({1 / sum.exact, 1 / sum.hi, 1 / sum.lo}, kMathError)));
}

Interval fp32_gate(const Arithmetic& arithmetic, double x) {
  switch (arithmetic.function) {
    case Function::Silu:
      return logistic_gate(x, 0);
    case Function::GeluQuick:
      return logistic_gate(kQuick * x, 2);
    case Function::Gelu:
      return erf_gate(x, arithmetic.polynomial_erf);
    case Function::GeluTanh:
      break;
  }
  return arithmetic.rational_tanh ? rational_tanh_gate(x) : tanh_gate(x);
}

Function mistaken_for(Function declared, const Variant& variant) {
  if (variant.is("uses-silu")) return Function::Silu;
  if (variant.is("uses-gelu")) return Function::Gelu;
  if (variant.is("uses-gelu_tanh")) return Function::GeluTanh;
  if (variant.is("uses-gelu_quick")) return Function::GeluQuick;
  return declared;
}

}  // namespace

Arithmetic::Arithmetic(Function declared, DType t, const Variant& variant)
    : function(mistaken_for(declared, variant)),
      storage(t),
      fast_tanh(variant.is("fast-tanh")),
      rational_tanh(variant.is("rational-tanh")),
      polynomial_erf(variant.is("polynomial-erf")),
      stepwise(variant.is("stepwise") && bytes_of(t) == 2) {
  rounding = stepwise ? variant.rounding(t) : Rounding::NearestEven;
}

Interval evaluate(const Arithmetic& arithmetic, double x) {
  if (std::isnan(x)) return kMustBeNaN;
  if (std::isinf(x)) return x > 0 ? exactly(x) : or_nan(exactly(0));  // the limit, or IEEE's -Inf·0

  const double bounded = at_most(at_least(x, -kSaturated), kSaturated);
  Interval gate = fp32_gate(arithmetic, bounded);
  // The gate is (1 + t)/2 for a tanh t, and the sum is rounded.
  if (arithmetic.fast_tanh) gate = widened(gate, 0, kFastTanhError * std::fabs(gate.exact - 0.5) + kU);
  if (arithmetic.stepwise) gate = hull(gate, stepwise_gate(arithmetic, bounded));
  // Kernels may halve x first, which rounds or flushes a tiny one.
  const double half =
      round_to(arithmetic.stepwise ? arithmetic.storage : DType::F32, x / 2, arithmetic.rounding);
  return in_fp32(hull(exactly(x), flushed(exactly(half)) * 2) * gate);
}

const std::vector<Interval>& tabulate(const Arithmetic& arithmetic) {
  static std::mutex mutex;
  static std::map<Arithmetic, std::vector<Interval>> tables;
  const std::scoped_lock lock(mutex);
  std::vector<Interval>& table = tables[arithmetic];
  for (std::uint64_t code = table.size(); code <= 0xFFFF; ++code) {
    table.push_back(evaluate(arithmetic, decode(arithmetic.storage, code)));
  }
  return table;
}

IntervalRow look_up(const Interval* table, std::span<const std::uint16_t> codes) {
  // Compilers make a vector loop of this that is slower than the plain one.
  IntervalRow y = IntervalRow::unset(std::ssize(codes));
  for (Index i = 0; i < y.size(); ++i) y.set(i, table[codes[i]]);
  return y;
}

}  // namespace kassay::activation
