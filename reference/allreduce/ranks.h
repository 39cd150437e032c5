// The ranks' inputs, as the terms of a sum.
#pragma once

#include "kassay/reference/error/sums/sum.h"
#include "kassay/reference/op/problem.h"

namespace kassay::allreduce {

using sums::Addends;
using sums::Totals;

// A residual adds one term.
inline constexpr Index kMostRanks = sums::kMostAdditions;

// Each rank's x from flat index `first` of its slice.
inline Addends read_ranks(const Problem& problem, Index first, Index count) {
  const Tensor& x = problem.input("x");
  Addends addends;
  for (Index rank = 0; rank < problem.world(); ++rank)
    addends.push_back(x.values(x.size() / problem.world() * rank + first, count));
  return addends;
}

}  // namespace kassay::allreduce
