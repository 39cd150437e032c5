// What keeps noise true along a formula that nobody has looked at: errors that repeat, errors that two
// operands have in common, and intervals that have outgrown the noise.
#pragma once

#include <cstdint>

#include "kassay/reference/error/elementwise.h"

namespace kassay::arrays {

// In deviations. At twice the modelled variance, a sub-Gaussian error goes further once in 10^18 times.
inline constexpr double kReach = 13;

// Infinite for an element that may have overflowed: a later rule can bring it back into range.
inline double largest_drift(Interval x) {
  return pick(is_ordinary(x), radius(x), pick(x.lo < x.hi, kInfinity, 0));
}

// Behind two signed sums a worst-case interval is useless, and would soon hold a pole. So the interval is cut
// to the reach of the noise, and the noise to the interval.
Value settled(const Value& x);

// Cut to three deviations, so that an element in it cannot fail a test of the noise either.
Value likely(const Value& x);

// For a value that is about to be repeated.
Value all_shared(const Value& x);

// For each element, how many of its row have the same rounding error: those of the same magnitude, and those
// in a cluster that is narrower than a step of bf16. The deviation of a sum of m such errors is m times one.
Value repeats(const Value& x);

// For a factor. A kernel that multiplies a subnormal by another factor first rounds that product to a whole
// step, which may double it.
Value in_any_order(const Value& x);

enum class Operation : std::uint8_t { Add, Multiply, Divide };
// `result` is `operation` on a and b, whose errors may have one source. Their deviations then add in full.
Value correlated(const Value& result, Operation operation, const Value& a, const Value& b);

}  // namespace kassay::arrays
