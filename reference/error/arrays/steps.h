// Functions with steps: roundings, integer parts and comparisons. An element near a step may be on either
// side.
#pragma once

#include <cstdint>

#include "kassay/reference/error/rounding_point.h"
#include "kassay/reference/error/value.h"

namespace kassay::arrays {

// The point, for a value whose later uses are not known. Equal elements of a row err together. Past an 8-bit
// type's range a cast may saturate, or give NaN or an infinity.
Value rounded_at(const Value& x, Rounds rounds, DType type, Rounding mode);
// The last of those, for a value that is about to be stored in `type`.
Value stored_in(const Value& x, DType type);
// An fp32 operand of a matrix unit that keeps ten bits of it, by rounding or by truncation.
Value rounded_to_tf32(const Value& x);

enum class Whole : std::uint8_t { Down, Up, TowardZero, Nearest, NearestTiesAway };
Value whole_part(const Value& x, Whole direction);

// These give 1 or 0, and both where the intervals do not decide. With NaN nothing is less or equal.
Value less(const Value& a, const Value& b, bool or_equal);
Value equal(const Value& a, const Value& b);
Value is_nan(const Value& x);

}  // namespace kassay::arrays
