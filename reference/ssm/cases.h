#pragma once

#include "kassay/reference/op/op.h"

namespace kassay::ssm {

// The settings of a case, its patterns, and how they fill the inputs.
void add_generator(Op& op);
// The listed cases and the benchmarks.
void add_cases(Op& op);

}  // namespace kassay::ssm
