// Sums, products and quotients in fp32. NaN and infinities follow IEEE 754.
#pragma once

#include <cstdint>

#include "kassay/reference/error/rounding_point.h"
#include "kassay/reference/error/value.h"

namespace kassay {

enum class Grouping : std::uint8_t {
  AsWritten,    // One addition, in fp32 or better. The result is known to the bit.
  Any,          // The kernel may regroup it with the additions beside it, unless it is exact as written.
  Distributed,  // Even then: for t·a + t·b in place of t·(a + b), or a chain that cancels and then goes on.
};

Value add(const Value& a, const Value& b, Grouping grouping);
inline Value operator+(const Value& a, const Value& b) { return add(a, b, Grouping::Any); }
Value operator-(const Value& a);
inline Value operator-(const Value& a, const Value& b) { return a + -b; }

// The kernel may regroup it with the products beside it, as long as none leaves fp32's normal range.
Value operator*(const Value& a, const Value& b);
// a·b·c, with `between` after the first product. Unless that is on a known grid, the three may come in any
// order, and any partial product may be flushed. Where one could overflow, the result is unjudged.
Value product(const Value& a, const Value& b, const Value& c, const RoundingPoint& between = {});
Value square(const Value& x);
// An approximate division, or a product with a rounded reciprocal. Unjudged where b may or may not be zero.
Value operator/(const Value& a, const Value& b);

// These add no error. Libraries differ on whether they keep NaN; here they do.
Value clamp(const Value& x, double lowest, double highest);
// The kernel holds one or the other. Keeps the centre of `a`.
Value either(const Value& a, const Value& b);

}  // namespace kassay
