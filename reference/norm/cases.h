#pragma once

#include "kassay/reference/op/op.h"

namespace kassay::norm {

// Gives a declared norm op its settings and patterns, and the means to fill its inputs.
void add_inputs(Op& op);
// Gives it its suites and benchmarks.
void add_cases(Op& op);

}  // namespace kassay::norm
