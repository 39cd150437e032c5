// The known bugs of attention and of the merge: those that no change of a parameter explains.
#pragma once

#include <vector>

#include "kassay/reference/attention/merge.h"
#include "kassay/reference/attention/rows.h"

namespace kassay::attention {

// Those that the op's tensors and parameters leave room for.
std::vector<KnownBug<AttentionTaps>> attention_bugs(const Op& op);
std::vector<KnownBug<MergeTaps>> merge_bugs(const Op& op);

}  // namespace kassay::attention
