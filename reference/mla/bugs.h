// The known bugs of attention and of the merge: those that no change of a parameter explains.
#pragma once

#include <vector>

#include "kassay/reference/mla/merge.h"
#include "kassay/reference/mla/rows.h"

namespace kassay::mla {

std::vector<KnownBug<AttentionTaps>> attention_bugs(bool gives_splits);
std::vector<KnownBug<MergeTaps>> merge_bugs();

}  // namespace kassay::mla
