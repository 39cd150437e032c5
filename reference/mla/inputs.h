// The settings and patterns of case ids, and the inputs that they give.
#pragma once

#include "kassay/reference/op/op.h"

namespace kassay::mla {

void add_attention_inputs(Op& op, const std::string& default_tokens);
void add_merge_inputs(Op& op);

}  // namespace kassay::mla
