// Words where marked elements lie: by axis, and by the op's own landmarks.
#pragma once

#include <string>

#include "kassay/compare/diagnosis/survey.h"

namespace kassay::diagnosis {

// "in y, rows from 65,536 on, the last 3 columns", "all of y" or "scattered over y (2.5% of it)"
std::string describe_place(const OutputSurvey& output, const Footprint& marked, const Landmarks& landmarks);

}  // namespace kassay::diagnosis
