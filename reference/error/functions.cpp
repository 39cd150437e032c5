#include "kassay/reference/error/functions.h"

#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/support/elementary.h"

namespace kassay {
namespace {

// __logf (CUDA manual): 2^-21.41 absolute from 0.5 to 2, and 3 ULP elsewhere.
constexpr double kFastLogNearOne = 0x1.9p-22;
constexpr double kFastLogError = ulps(3);
// Past this exp is 0 or infinite in f64, and below it no error term overflows.
constexpr double kFarOut = 1000;

double bounded(double x) { return at_most(at_least(x, -kFarOut), kFarOut); }

// error_at(x, f(x)) is absolute. `has_pole`: f is infinite at zero.
template <class F, class ErrorAt>
Value monotone(const Value& x, F f, ErrorAt error_at, bool has_pole = false) {
  const auto held = [=](double v, double y) {
    return std::isfinite(y) ? in_fp32(around(y, error_at(v, y)), 0) : exactly(y);
  };
  const auto at = [=](double end) { return held(end, f(end)); };
  Value bounds = x.replaced([=](Index, Interval v) {
    if (std::isnan(v.lo) || (is_open(v) && std::isnan(v.exact))) return v;
    if (is_open(v) || (has_pole && v.lo < kF32MinNormal && v.hi > 0)) return unjudged(f(v.exact));
    v = overflowed(v);
    const Interval p = at(v.lo), q = v.lo == v.hi ? p : at(v.hi);
    if (std::isnan(p.lo) || std::isnan(q.lo)) return std::isnan(q.lo) ? kMustBeNaN : unjudged(f(v.exact));
    const Interval both = hull(p, q);
    return Interval{v.exact == v.lo ? p.exact : f(v.exact), both.lo, both.hi};
  });
  if (!x.has_noise()) return bounds;
  return with_noise_through(bounds, x, f, held);
}

}  // namespace

// x·rsqrtf(x), or sqrt.approx (CUDA manual).
Value sqrt(const Value& x) {
  return monotone(
      x, [](double v) { return std::sqrt(v); }, [](double, double y) { return (kMathError + kU) * y; });
}

// An approximate root, and then an approximate division (CUDA manual).
Value rsqrt(const Value& x) {
  return monotone(
      x, [](double v) { return 1 / std::sqrt(v); }, [](double, double y) { return 2 * kMathError * y; },
      true);
}

Value log(const Value& x) {
  const auto error_at = [](double, double y) {
    return at_least(kFastLogError * std::fabs(y), kFastLogNearOne);
  };
  return monotone(
      x, [](double v) { return std::log(v); }, error_at, true);
}

Value exp(const Value& x) {
  return monotone(
      x, [](double v) { return std::exp(v); }, [](double v, double y) { return exp_error(bounded(v)) * y; });
}

// 1 / (1 + exp(-x)): an addition and a division.
Value sigmoid(const Value& x) {
  const auto f = [](double v) { return elementary::logistic(v); };
  const auto error_at = [](double v, double y) {
    return (sigmoid_error(bounded(v), y, 0) + kU + kMathError) * y;
  };
  if (!x.ordinary() || x.has_noise()) return monotone(x, f, error_at);
  // The same with no special cases, so that it vectorises.
  const auto at = [=](double end) {
    const double y = f(end);
    return in_fp32(around(y, error_at(end, y)), 0);
  };
  const auto rule = [=](Interval v) {
    const Interval both = hull(at(v.lo), at(v.hi));
    return Interval{f(v.exact), both.lo, both.hi};
  };
  return apply_rule(x.extent(), rule, Operand<Ranges>{x});
}

Value softplus(const Value& x, Softplus spelling) {
  // Rounding 1 + exp(x) costs u, however small the result is.
  const double absolute = spelling == Softplus::PlainLog ? kU + kFastLogNearOne : 0;
  const auto error_at = [absolute](double v, double y) {
    // The error of exp passes through the slope. A cut-over to x itself, from 15 on, loses less than u.
    const double slope = 1 / (1 + std::exp(-v));
    return slope * exp_error(bounded(v)) + (kFastLogError + kU) * y + absolute;
  };
  return monotone(
      x, [](double v) { return at_least(v, 0) + std::log1p(std::exp(-std::fabs(v))); }, error_at);
}

}  // namespace kassay
