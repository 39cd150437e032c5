// The causes that a failure could have: each is an altered op whose oracle the output might pass.
#pragma once

#include <string>
#include <vector>

#include "kassay/compare/diagnosis/survey.h"

namespace kassay::diagnosis {

struct Causes {
  std::vector<std::string> named;  // Each predicts the wrong values.
  std::vector<std::string> hints;  // The output passes with each, which does not show that it is the cause.
};

// `only_factors`: every wrong output is off by one factor, which many a parameter can be tuned to give.
Causes find_causes(const Failure& failure, bool only_factors);

}  // namespace kassay::diagnosis
