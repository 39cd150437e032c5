// The gate's findings for a terminal.
#pragma once

#include "kassay/compare/report/report.h"

namespace kassay {

// Known failures and the comparison with a baseline, with at most `most` lines of each kind. Empty if the
// run had neither.
std::string format_gate(const Report& report, std::size_t most);
// "3 same, 1 slower"; empty if no time was compared.
std::string count_speeds(const Comparison& comparison);

}  // namespace kassay
