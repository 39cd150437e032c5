// The parts of a declaration that the families attention and mla share.
#pragma once

#include "kassay/reference/op/problem.h"

namespace kassay::attention {

Knob lse_base();
Knob empty_row();
// For a merge.
Knob empty_split();

// Sets the domain, the first conventions and allowances, and all that follows from where the keys lie.
void declare_attention(Op& op);
// Throws InputError for heads, indices or scales that no kernel may be given.
void check_attention(const Problem& problem);

}  // namespace kassay::attention
