// What a pass does and does not cover, in sentences that every form of report prints. They may hold users'
// text.
#pragma once

#include <string>
#include <vector>

#include "kassay/compare/report/report.h"

namespace kassay {

// "1 case", "2 cases"
std::string counted(Index count, std::string_view noun);

// For each output: the share that was judged and its resolution, or that the kernel did not give it. Then
// whether gaps were sampled.
std::vector<std::string> describe_coverage(const Verdict& verdict);
// What was not reached, sampled cases, outputs that were not given, and elements that could not be judged.
std::vector<std::string> describe_coverage(const Report& report);

}  // namespace kassay
