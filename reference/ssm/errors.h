// Error terms that several ops of the family share.
#pragma once

#include "kassay/reference/error/interval.h"
#include "kassay/reference/formats/tensor.h"

namespace kassay::ssm {

// A sum of products, relative to the sum of their magnitudes, in any order. One serial sum errs by u a term.
// Matrix units truncate: gfx942 loses up to 10u for each 8 products and Hopper up to 11u for each 16.
constexpr double sum_error(Index terms) { return roundings(1.5 * static_cast<double>(terms) + 10); }

// The answer for a value that is, or may become, NaN or infinite in fp32. `x` comes from IEEE arithmetic.
inline Interval within_range(Interval x) {
  if (std::isnan(x.exact)) return kMustBeNaN;
  if (std::isinf(x.exact)) return or_nan(exactly(x.exact));
  return x.lo >= -kF32Max && x.hi <= kF32Max ? x : anything(x.exact);
}

inline double radius_of(Interval x) { return at_least(x.hi - x.exact, x.exact - x.lo); }

}  // namespace kassay::ssm
