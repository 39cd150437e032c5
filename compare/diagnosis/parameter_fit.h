// Looks for another value of a real parameter with which the output passes.
#pragma once

#include <optional>
#include <string>

#include "kassay/compare/diagnosis/survey.h"

namespace kassay::diagnosis {

struct FittedParameter {
  std::string values;  // "224", "0 or 1e-06"
  bool is_round =
      false;  // The output pins it to a number of few digits, which no tuning would hit by chance.
  bool is_short = false;  // Four digits are enough.
};

std::optional<FittedParameter> fit_parameter(const Failure& failure, const Knob& knob,
                                             const std::vector<Variant>& variants);

}  // namespace kassay::diagnosis
