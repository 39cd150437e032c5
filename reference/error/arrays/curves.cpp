#include "kassay/reference/error/arrays/curves.h"

#include <numbers>

#include "kassay/reference/error/activation_steps.h"
#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/error/functions.h"

namespace kassay::arrays {
namespace {

// __sinf, __cosf and __logf (CUDA manual): at most 2^-21.19 absolute, for small arguments.
constexpr double kFastFormError = 0x1.cp-22;

// f only rises or only falls on each side of zero. error_at(x, f(x)) is absolute.
template <class F, class ErrorAt>
Value curve(const Value& x, F f, ErrorAt error_at) {
  const auto held = [=](double v, double y) {
    return std::isfinite(y) ? in_fp32(around(y, std::isinf(v) ? 0 : error_at(v, y)), 0) : exactly(y);
  };
  const auto at = [=](double end) { return held(end, f(end)); };
  Value bounds = x.replaced([=](Index, Interval v) {
    if (std::isnan(v.lo)) return v;
    if (is_open(v)) return std::isnan(v.exact) ? v : unjudged(f(v.exact));
    v = overflowed(v);
    Interval y = at(v.lo);
    if (v.lo == v.hi) return std::isnan(v.exact) ? or_nan(y) : y;
    const Interval upper = at(v.hi), middle = v.lo <= 0 && v.hi >= 0 ? at(0) : upper;
    if (std::isnan(y.lo) && std::isnan(upper.lo)) return kMustBeNaN;
    if (std::isnan(y.lo + upper.lo) || std::isinf(middle.lo)) return unjudged(f(v.exact));
    y = hull(hull(y, upper), middle);
    return Interval{f(v.exact), y.lo, y.hi};
  });
  if (!x.has_noise()) return bounds;
  return with_noise_through(bounds, x, f, held);
}

// `slope` is the derivative of f, and the second one is at most 1.
template <class F, class Slope>
Value wave(const Value& x, F f, Slope slope) {
  // A fast form takes the angle in turns, and the product with a rounded 1/2π errs by two roundings of it.
  const auto error_at = [](double angle) { return kFastFormError + roundings(2) * std::fabs(angle); };
  Value bounds = x.replaced([=](Index, Interval v) {
    const State state = state_of(v);
    if (state == State::NaN || state == State::Infinite) return kMustBeNaN;
    if (state != State::Ordinary) return state == State::AnyValue ? v : unjudged();
    const double r = radius(v) + error_at(magnitude(v)) - kFastFormError;
    const double reach = std::fabs(slope(v.exact)) * r + r * r / 2;
    return widened(clamped(around(f(v.exact), reach), 1), 0, kFastFormError);
  });
  if (!x.has_noise()) return bounds;
  return bounds.with_noise([&](Index i) {
    const Noise old = x.noise(i);
    const double tangent = slope(x[i].exact), steepest = at_most(std::fabs(tangent) + radius(x[i]) / 2, 1);
    return Noise{steepest * steepest * old.own, std::copysign(steepest, tangent) * old.shared,
                 steepest * old.drift + old.variance() / 2 + error_at(x[i].exact)};
  });
}

}  // namespace

// tanhf, or 1 - 2/(1 + exp 2x): exp's error at a slope of (1 - y²)/2, then an addition and a division.
Value tanh(const Value& x) {
  return curve(
      // Away from zero this has 13 digits, in a quarter of the time.
      x, [](double v) { return std::fabs(v) < 0x1p-8 ? std::tanh(v) : 1 - 2 / (1 + std::exp(2 * v)); },
      [](double v, double y) { return exp_error(2 * v) * (1 - y * y) / 2 + 2 * (kMathError + kU); });
}

// erff, or the polynomial that PyTorch's vector code has.
Value erf(const Value& x) {
  return curve(
      x, [](double v) { return std::erf(v); }, [](double, double) { return kPolynomialErfError; });
}

Value expm1(const Value& x) {
  return curve(
      x, [](double v) { return std::expm1(v); },
      [](double v, double y) { return exp_error(v) * (1 + y) + kU * std::fabs(y); });
}

Value log1p(const Value& x) {
  return curve(
      x, [](double v) { return std::log1p(v); },
      [](double, double y) { return kU + at_least(ulps(3) * std::fabs(y), kFastFormError); });
}

Value sin(const Value& x) {
  return wave(
      x, [](double v) { return std::sin(v); }, [](double v) { return std::cos(v); });
}

Value cos(const Value& x) {
  return wave(
      x, [](double v) { return std::cos(v); }, [](double v) { return -std::sin(v); });
}

// exp(exponent·log|x|) in fast forms, with the exponent held in fp32.
Value power(const Value& x, double exponent) {
  const auto error_at = [exponent](double v, double y) {
    if (v == 0) return 0.0;
    const double argument = exponent * std::log(std::fabs(v));
    const double of_argument =
        std::fabs(exponent) * kFastFormError + (ulps(3) + 2 * kU) * std::fabs(argument);
    return (exp_error(argument) + of_argument) * std::fabs(y);
  };
  return curve(
      x, [exponent](double v) { return std::pow(v, exponent); }, error_at);
}

}  // namespace kassay::arrays
