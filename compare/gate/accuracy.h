// Whether an op's outputs got less accurate while staying legal. docs/gate.md derives the limits.
#pragma once

#include <span>

#include "kassay/compare/report/report.h"

namespace kassay {

struct CasePair {
  const CaseResult *before, *after;
};

// Both take the cases of one op that pass in both runs. Without `same_bounds` they compare only what a change
// of the bounds cannot move.
void compare_conventions(std::span<const CasePair> pairs, bool same_bounds, Comparison& comparison);
void compare_accuracy(std::span<const CasePair> pairs, bool same_bounds, Comparison& comparison);

}  // namespace kassay
