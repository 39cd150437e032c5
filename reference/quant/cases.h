#pragma once

#include "kassay/reference/op/op.h"

namespace kassay::quant {

// Gives a declared quantiser its settings, patterns and inputs.
void add_inputs(Op& op);
void add_cases(Op& op);

}  // namespace kassay::quant
