// The error model: a value together with the range in which a right fp32 kernel may hold it.
#pragma once

#include <cmath>

#include "kassay/reference/formats/rounding.h"

namespace kassay {

// Relative errors. Vendors count ULPs from the correctly rounded result, so a bound of k ULP is k + 1/2
// from the exact one, and one ULP is at most 2u.
inline constexpr double kU = 0x1p-24;  // one fp32 operation, rounded to nearest
constexpr double ulps(double count) { return (count + 0.5) * 2 * kU; }
inline constexpr double kMathError = ulps(2);      // expf, exp2f, tanhf, rsqrtf, __fdividef (CUDA manual)
inline constexpr double kLogError = ulps(2);       // logf (HIP manual, "Math API"); CUDA's has 1
inline constexpr double kFastTanhError = 0x1p-11;  // tanh.approx (PTX manual)
// __expf, and any exp built on exp2: the rounding of x·log2(e) is magnified by |x|.
inline double exp_error(double x) { return ulps(2 + 1.173 * std::fabs(x)); }
// n roundings in a row, with the higher-order terms.
constexpr double roundings(double n) { return n * kU / (1 - n * kU); }

inline constexpr double kF32Max = format_of(DType::F32).max;
inline constexpr double kF32MinNormal = format_of(DType::F32).min_normal;

struct Interval {
  double exact, lo, hi;
};

constexpr Interval exactly(double x) { return {x, x, x}; }
constexpr Interval around(double x, double radius) { return {x, x - radius, x + radius}; }

// The special answers.
inline constexpr Interval kMustBeNaN{kNaN, kNaN, kNaN};
// The op defines no answer here, as in padding or behind a NaN input: every value is right, and so is none.
inline constexpr Interval kAnyValue{kNaN, -kInfinity, kInfinity};
// There is a right answer, but no bound on how far from it an fp32 kernel may be. Nothing fails here, and
// nothing passes: too much of it makes a verdict inconclusive.
constexpr Interval unjudged(double exact = 0) { return {exact == exact ? exact : 0, -kInfinity, kInfinity}; }
constexpr Interval any_finite(DType dtype, double exact = 0) {
  return {exact, -format_of(dtype).max, format_of(dtype).max};
}
// NaN is legal beside the values of x.
constexpr Interval or_nan(Interval x) { return {kNaN, x.lo, x.hi}; }

// The rest is for finite values, and has no branches.

inline double magnitude(Interval x) { return at_least(std::fabs(x.lo), std::fabs(x.hi)); }
// Keeps the exact value of `a`.
constexpr Interval hull(Interval a, Interval b) {
  return {a.exact, at_most(a.lo, b.lo), at_least(a.hi, b.hi)};
}

constexpr Interval operator+(Interval a, Interval b) { return {a.exact + b.exact, a.lo + b.lo, a.hi + b.hi}; }
constexpr Interval operator*(Interval a, double b) {
  const double p = a.lo * b, q = a.hi * b;
  return {a.exact * b, at_most(p, q), at_least(p, q)};
}
constexpr Interval operator*(Interval a, Interval b) {
  const Interval product = hull(a * b.lo, a * b.hi);
  return {a.exact * b.exact, product.lo, product.hi};
}

inline Interval widened(Interval x, double relative, double absolute = 0) {
  return {x.exact, x.lo - (relative * std::fabs(x.lo) + absolute),
          x.hi + (relative * std::fabs(x.hi) + absolute)};
}

// An fp32 subnormal may be flushed to zero, as an operand or as a result.
constexpr Interval flushed(Interval x) {
  return {x.exact, x.lo < kF32MinNormal ? at_most(x.lo, 0) : x.lo,
          x.hi > -kF32MinNormal ? at_least(x.hi, 0) : x.hi};
}

// The result of fp32 steps with this relative error. Among subnormals a rounding errs by 2^-150 instead,
// or flushes, but it never changes the sign.
inline Interval in_fp32(Interval x, double relative = kU) {
  const Interval wide = widened(x, relative, 0x1p-150);
  const double floor = x.lo < 0 ? wide.lo : 0.0, ceiling = x.hi > 0 ? wide.hi : 0.0;
  return {x.exact, wide.lo < kF32MinNormal ? floor : wide.lo, wide.hi > -kF32MinNormal ? ceiling : wide.hi};
}

// A convention's rounding point. Rounding both ends keeps the sensitivity that half an ULP would lose.
inline Interval rounded(Interval x, const Rounder& round) {
  return {round(x.exact), round(x.lo), round(x.hi)};
}

constexpr Interval clamped(Interval x, double limit) {
  return {at_most(at_least(x.exact, -limit), limit), at_most(at_least(x.lo, -limit), limit),
          at_most(at_least(x.hi, -limit), limit)};
}

}  // namespace kassay
