// Rounding from f64 to a storage type in one step: going through f32 would round twice.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "kassay/reference/formats/dtype.h"

namespace kassay {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

enum class Rounding : std::uint8_t { NearestEven, TiesAway, Truncate };

// By value and without branches, so that loops vectorise. A NaN in `a` comes through.
constexpr double at_least(double a, double bound) { return a < bound ? bound : a; }
constexpr double at_most(double a, double bound) { return a > bound ? bound : a; }

// Gives the value that a type would store. f32, f16 and bf16 overflow as IEEE 754 says. The narrower
// types and integers saturate, as quantisers do, except that e5m2 keeps an infinite input. NaN stays NaN.
// Copy one into a local before a hot loop: the compiler then keeps it in registers.
class Rounder {
 public:
  constexpr explicit Rounder(DType dtype, Rounding mode = Rounding::NearestEven)
      : Rounder(format_of(dtype), mode) {}

  // The distance between neighbouring values at x.
  [[nodiscard]] double ulp(double x) const { return binade(x) * ulp_of_one_; }

  // Half the work of operator(), for nearest-even rounding of an x that is no larger than the type's largest.
  [[nodiscard]] double nearest_in_range(double x) const {
    const double shifter = binade(x) * (ulp_of_one_ * 1.5 * shift_);
    return (x + shifter) - shifter;
  }

  double operator()(double x) const {
    const double magnitude = std::fabs(x);
    const double step = ulp(x);
    // Adding 2^52 steps pushes the excess bits out, and the hardware rounds them to nearest even.
    const double shifter = step * shift_;
    double rounded = (magnitude + shifter) - shifter;
    const double excess = magnitude - rounded;
    rounded += excess == 0.5 * step ? tie_up_ * step : 0.0;
    rounded -= excess < 0 ? toward_zero_ * step : 0.0;
    const double max = x < 0 ? max_negative_ : max_;
    const double beyond = at_least(magnitude == kInfinity ? infinite_ : overflow_, max);
    return std::copysign(rounded > max ? beyond : rounded, x);
  }

 private:
  constexpr Rounder(const Format& format, Rounding mode)
      : min_binade_(format.min_normal),
        max_binade_(format.is_integer() ? 1 : 0x1p900),
        ulp_of_one_(2 * format.unit_roundoff()),
        shift_(format.fraction_bits == 52 ? 0 : 0x1p52),
        tie_up_(mode == Rounding::TiesAway ? 1 : 0),
        toward_zero_(mode == Rounding::Truncate ? 1 : 0),
        max_(format.max),
        max_negative_(format.is_integer() ? format.max + 1 : format.max),
        overflow_(format.has_infinity && format.bytes > 1 && mode != Rounding::Truncate ? kInfinity : 0),
        infinite_(format.has_infinity ? kInfinity : 0) {}

  [[nodiscard]] double binade(double x) const {
    constexpr std::uint64_t kExponentField = 0x7FF0000000000000;
    const auto power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) & kExponentField);
    return at_most(at_least(power, min_binade_), max_binade_);
  }

  double min_binade_, max_binade_, ulp_of_one_, shift_, tie_up_, toward_zero_;
  double max_, max_negative_, overflow_, infinite_;
};

inline double round_to(DType dtype, double x, Rounding mode = Rounding::NearestEven) {
  return Rounder(dtype, mode)(x);
}

}  // namespace kassay
