#pragma once

#include "kassay/reference/op/op.h"

namespace kassay::allreduce {

// Each gives a declared op its settings, its patterns and their generator.
void add_sum_inputs(Op& op);
void add_fused_inputs(Op& op);

}  // namespace kassay::allreduce
