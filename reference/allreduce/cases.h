#pragma once

#include "kassay/reference/core/op.h"

namespace kassay::allreduce {

// Each gives a declared op its settings, patterns, inputs and cases.
void add_sum_cases(Op& op);

}  // namespace kassay::allreduce
