// The parameters of the quantisers, their defaults, and the inputs that they refuse.
#pragma once

#include <vector>

#include "kassay/reference/error/groups/groups.h"
#include "kassay/reference/op/problem.h"
#include "kassay/reference/quant/layout.h"

namespace kassay::quant {

inline constexpr Index kNvfp4Group = 16;

std::vector<Knob> group_parameters();
std::vector<Knob> nvfp4_parameters();
Knob static_qmax_parameter();

// Where neither the caller nor the scale's shape says.
Index usual_group(DType codes, DType scales);

// For Op::resolve.
void resolve_groups(Problem& problem);
void resolve_nvfp4(Problem& problem);
void resolve_static_scale(Problem& problem);
// residual_out goes with residual.
void resolve_residual(Problem& problem);

// Of a resolved problem. A group is no longer than a row.
Index group_of(const Problem& problem);
ScaleLayout layout_of(const Problem& problem);
ScaleRule rule_of(const Problem& problem);

}  // namespace kassay::quant
