// For Op::resolve: what the shapes leave open, and the inputs that no kernel may be given.
#pragma once

#include "kassay/reference/op/problem.h"

namespace kassay::layer {

void resolve_rope(Problem& problem);
void resolve_convolution(Problem& problem);
void resolve_routing(Problem& problem);

}  // namespace kassay::layer
