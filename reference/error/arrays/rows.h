// Rules on whole rows. Softmax and logsumexp are one rule each, since they use every element twice.
#pragma once

#include "kassay/reference/error/value.h"

namespace kassay::arrays {

// In chains of any length, or in a tree. Equal elements err together.
Value row_sum(const Value& x);
// The product of the elements up to each one. Each multiplication may be rounded to `partial_type`.
Value running_product(const Value& x, DType partial_type);

// In one pass, in two, or split and merged. -Inf is a mask. A row with NaN or +Inf gives NaN, and so does
// the softmax of a row that is all masked.
Value softmax(const Value& x);
Value log_sum_exp(const Value& x);

}  // namespace kassay::arrays
