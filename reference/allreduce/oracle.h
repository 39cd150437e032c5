#pragma once

#include "kassay/reference/op/problem.h"

namespace kassay::allreduce {

// y = the sum of x over ranks.
Oracle make_sum_oracle(const Problem& problem, const Variant& variant, const TensorMap& outputs);
// That sum plus the residual, normalised, and quantised if the op has `q`.
Oracle make_fused_oracle(const Problem& problem, const Variant& variant, const TensorMap& outputs);

}  // namespace kassay::allreduce
