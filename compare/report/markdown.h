#pragma once

#include "kassay/compare/report/report.h"

namespace kassay {

// A summary for a pull request. Long lists are cut, so that it fits in a comment.
std::string to_markdown(const Report& report, std::optional<Index> max_skipped = std::nullopt);

}  // namespace kassay
