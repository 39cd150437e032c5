// The settings and patterns of case ids, and the inputs that they give.
#pragma once

#include "kassay/reference/op/op.h"

namespace kassay::attention {

// q, kv, page and spare, with these fallbacks for q and page.
std::vector<Knob> paged_settings(const std::string& tokens, const std::string& page);
Knob page_zero_setting();
std::vector<Pattern> attention_patterns();
// For any attention op. The case has softmax_scale by now.
void fill_attention_inputs(CaseBuilder& b);

// Sets the settings, the patterns and the generator of a merge.
void add_merge_inputs(Op& op);

}  // namespace kassay::attention
