#pragma once

#include "kassay/reference/op/op.h"

namespace kassay::gemm {

// The settings, the patterns and how they fill the inputs.
void add_inputs(Op& op);
void add_cases(Op& op);

}  // namespace kassay::gemm
