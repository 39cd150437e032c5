// A report as one web page that needs no other file and no script.
#pragma once

#include <string>

#include "kassay/compare/report/report.h"

namespace kassay {

// Its charts need the run to have been judged with JudgeOptions::pictures.
std::string to_html(const Report& report, std::optional<Index> max_skipped = std::nullopt);

}  // namespace kassay
