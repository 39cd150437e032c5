// What the wrong values of an output look like beside the right ones and the inputs. These are
// descriptions, each true of every wrong element that the survey kept; they name no cause.
#pragma once

#include <string>

#include "kassay/compare/diagnosis/survey.h"

namespace kassay::diagnosis {

struct Look {
  std::string sentence;
  bool is_one_factor = false;
};

Look describe_look(const Problem& problem, const OutputSurvey& output);

// "Only where x is from -17 to -5.", or nothing.
std::string describe_value_range(const Problem& problem, const OutputSurvey& output);

}  // namespace kassay::diagnosis
