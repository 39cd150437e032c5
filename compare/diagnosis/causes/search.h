// Looks for the causes that one failure could have: each is an altered op whose oracle the output passes.
#pragma once

#include <optional>
#include <vector>

#include "kassay/compare/diagnosis/grounds.h"
#include "kassay/compare/diagnosis/survey.h"

namespace kassay::diagnosis {

struct Causes {
  std::vector<Cause> found;  // all that fit, offered or not
  // The accepted variant that rounds as the first cause on offer needs.
  std::optional<Variant> accepted;
};

// `only_factors`: every wrong output is off by one factor, which many a parameter can be tuned to give.
Causes find_causes(const Failure& failure, bool only_factors);

}  // namespace kassay::diagnosis
