// The gate's findings for a terminal.
#pragma once

#include "kassay/compare/report/report.h"

namespace kassay {

inline constexpr const char* kHowToAccept =
    "If that is intended, add to the file of --accept, with your reason:";
inline constexpr const char* kUnmatched = "An entry of --accept no longer matches any change: ";

// Known failures and the comparison with a baseline, with at most `most` lines of each kind. Empty if the
// run had neither.
std::string format_gate(const Report& report, std::size_t most);
// A line for each op, rule and reason.
std::vector<std::string> count_accepted(const Comparison& comparison);
// The lines of --accept that would let these through, each once.
std::vector<std::string> accepting_lines(const std::vector<Change>& regressions);
// "3 same, 1 slower"; empty if no time was compared.
std::string count_speeds(const Comparison& comparison);

}  // namespace kassay
