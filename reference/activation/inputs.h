#pragma once

#include "kassay/reference/op/op.h"

namespace kassay::activation {

inline bool is_gated(const Op& op) { return op.inputs.front().dims.back() == "2n"; }
inline bool is_scaled(const Op& op) { return op.find_tensor("scale") != nullptr; }
inline bool is_clamped(const Op& op) { return op.name == "swiglu_clamped"; }

// Gives a declared activation op its settings and patterns, and the means to fill its inputs.
void add_inputs(Op& op);

}  // namespace kassay::activation
