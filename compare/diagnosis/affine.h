// Whether one factor or offset, for the output or for each row or column, turns the right values into the
// wrong ones.
#pragma once

#include <optional>

#include "kassay/compare/diagnosis/looks.h"

namespace kassay::diagnosis {

std::optional<Look> describe_affine(const OutputSurvey& output);

}  // namespace kassay::diagnosis
