#pragma once

#include "kassay/reference/op/problem.h"

namespace kassay::norm {

// For every op of the family: the problem's tensors say which steps it has.
Oracle make_norm_oracle(const Problem& problem, const Variant& variant, const TensorMap& outputs);

// See Op::explain.
std::string explain_zero_rows(const Problem& problem, const TensorMap& outputs, std::string_view output,
                              const Spans& wrong);

}  // namespace kassay::norm
