#pragma once

#include "kassay/reference/op/op.h"

namespace kassay::activation {

// Gives a declared activation op its settings, patterns, inputs and cases.
void add_cases(Op& op);

}  // namespace kassay::activation
