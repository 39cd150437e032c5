#pragma once

#include "kassay/compare/report/report.h"

namespace kassay {

// JUnit XML: a suite for each op and a test for each case. It holds a failure or an error whenever the run's
// exit status is not 0.
std::string to_junit(const Report& report, std::optional<Index> max_skipped = std::nullopt);

}  // namespace kassay
