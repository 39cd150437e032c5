// Each of these sets an op's settings, patterns, inputs and lists of cases.
#pragma once

#include "kassay/reference/op/op.h"

namespace kassay::layer {

void add_rope_cases(Op& op);
void add_convolution_cases(Op& op);
void add_routing_cases(Op& op);

}  // namespace kassay::layer
