// The parameters and the limits of a norm, also of one that is fused into a collective.
#pragma once

#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay::norm {

Knob eps_parameter();
std::vector<Knob> quantiser_parameters();
// For Op::resolve: refuses a row that is empty or too long, and gives qmax its default if the op has one.
void resolve_row(Problem& problem);
// The columns that are normalised together: a row, or one head or group of it.
Index width_of(const Problem& problem);

}  // namespace kassay::norm
