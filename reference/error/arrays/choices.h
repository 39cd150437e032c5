// Rules that pick among values, and so add no error of their own.
#pragma once

#include "kassay/reference/error/value.h"

namespace kassay::arrays {

// `condition` is 1 or 0, or both.
Value where(const Value& condition, const Value& a, const Value& b);
// Keeps NaN.
Value maximum(const Value& a, const Value& b);
Value absolute(const Value& x);

// Of each row. A maximum may keep NaN or skip it, so a row that may hold one has no defined answer.
Value row_maximum(const Value& x);

struct Ranking {
  Index count = 1;            // how many of the largest, from the largest down
  bool ties_by_index = true;  // Of equal elements the first comes first. Otherwise either may.
  bool any_order = false;
};
// The largest elements of each row. NaN is the largest of all.
Value ranked_values(const Value& x, Index count);
// Their positions. An interval spans all that may have that rank, though not all between them may.
Value ranked_positions(const Value& x, const Ranking& ranking);
// The same, given the positions that a kernel chose: those where they are legal, and otherwise the centres'.
Value ranked_positions(const Value& x, const Ranking& ranking, const Value& chosen);

}  // namespace kassay::arrays
