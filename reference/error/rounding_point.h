// A place in a formula where a kernel may round to a storage type. A rounding belongs to one use of a value:
// a kernel may take a norm's r from an unrounded sum, and its elements from the rounded one.
#pragma once

#include <cstdint>

#include "kassay/reference/error/value.h"

namespace kassay {

enum class Rounds : std::uint8_t {
  Skipped,
  Taken,   // Both ends are rounded, so the result is known unless it lies near a tie.
  Either,  // Each element takes it or skips it.
  Blind,   // Skipped, or taken at a scale that we do not know, as when factors may come in any order.
};

// The variance of a rounding to nearest, over (u·v)². Its error is uniform over a step of 2u·v/m, and the
// significand m is log-uniform from 1 to 2, so this is the mean of 1/(3m²), which is 1/(8 ln 2).
inline constexpr double kRoundingVariance = 0.18034;

class RoundingPoint {
 public:
  RoundingPoint() = default;
  // Every rule has already rounded to fp32, so for that type the point is skipped.
  RoundingPoint(Rounds rounds, DType type, Rounding mode = Rounding::NearestEven)
      : rounds_(bytes_of(type) >= 4 ? Rounds::Skipped : rounds), type_(type), mode_(mode) {}

  // `times` matters only to a blind rounding, where it stands for a chain of steps.
  [[nodiscard]] Value operator()(Value x, int times = 1) const;

  [[nodiscard]] Rounds rounds() const { return rounds_; }
  [[nodiscard]] Rounder rounder() const { return Rounder(type_, mode_); }
  // The most that one blind rounding errs by is the sum of these two. Both are zero if it is skipped.
  [[nodiscard]] double relative_error() const;
  [[nodiscard]] double absolute_error() const;

 private:
  [[nodiscard]] Value on_grid(const Value& x) const;
  [[nodiscard]] Value blind(const Value& x, int times) const;

  Rounds rounds_ = Rounds::Skipped;
  DType type_ = DType::F32;
  Rounding mode_ = Rounding::NearestEven;
};

// What is left of x once the kernel is seen to have stored it as `stored`: the numbers that round to that, or
// with `reads_back` that number itself. A stored number that is wrong or not finite tells nothing.
Value given_stored(const Value& x, std::span<const double> stored, DType type, Rounding mode,
                   bool reads_back);

}  // namespace kassay
