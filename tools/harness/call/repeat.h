// What two runs of one case, with different poison, say about each other.
#pragma once

#include <optional>

#include "kassay/compare/judge.h"

namespace kassay {

struct Difference {
  std::string output;
  Index first = 0, count = 0;
};

// Marks the elements that hold their poison after both runs as unwritten, in both. Gives the first output
// in which other elements differ. `nan_run` had Poison::NaN, and `finite_run` Poison::Finite.
std::optional<Difference> compare_runs(const Problem& problem, Observed& nan_run, Observed& finite_run);

bool same_outputs(const Observed& a, const Observed& b);

// `again` is a third run, with the first one's poison: if it agrees with the first, the poison was the cause.
Finding explain_difference(const Difference& difference, const Observed& nan_run, const Observed& finite_run,
                           const Observed& again);

}  // namespace kassay
