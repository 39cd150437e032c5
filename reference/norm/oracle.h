#pragma once

#include "kassay/reference/core/problem.h"

namespace kassay::norm {

// For every op of the family: the problem's tensors say which steps it has.
Oracle make_norm_oracle(const Problem& problem, const Variant& variant, const TensorMap& outputs);

}  // namespace kassay::norm
