// Looks for another value of a real parameter with which the output passes.
#pragma once

#include <vector>

#include "kassay/compare/diagnosis/survey.h"

namespace kassay::diagnosis {

struct FittedValue {
  double value = 0;
  bool is_round = false;  // The output pins it to a plain number, which no tuning would hit by chance.
  bool is_short = false;  // It is a power of two, or four digits are enough.
};

// Each predicts the wrong values. There are two only if the case cannot tell two usual values apart.
std::vector<FittedValue> fit_parameter(const Failure& failure, const Knob& knob);

}  // namespace kassay::diagnosis
