// Which of an oracle's blocks to judge, where not all are.
#pragma once

#include <vector>

#include "kassay/compare/judge.h"

namespace kassay {

// About how long one core takes to judge the whole case once.
double core_seconds(const Problem& problem);
// All `blocks`, unless `sampling` spares some.
Index affordable_blocks(const Problem& problem, Sampling sampling, Index blocks);
// About `wanted` of them, in order: both ends, both sides of each offset at which 32 bits run out, and one
// from each stretch between.
std::vector<Index> choose_blocks(const Problem& problem, Index blocks, Index wanted);

}  // namespace kassay
