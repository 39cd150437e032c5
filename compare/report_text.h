// Reports for a terminal. Every result ends in a newline.
#pragma once

#include <string>
#include <string_view>

#include "kassay/compare/report/report.h"

namespace kassay {

// Of the conventions that explain an op, so many are put into words.
inline constexpr std::size_t kMostMeanings = 4;

// Shows control characters as \x1b, so that text from a plugin or a file cannot drive the terminal.
std::string printable(std::string_view text);

// The device, the kernels and anything unusual about the judging.
std::string format_header(const Report& report);
// Its line on a model; empty if there is none.
std::string format_model(const std::string& model, const std::vector<std::string>& lacks);
// One line: its counts and conventions.
std::string format_op(const Report& report, const std::string& op);
// One line: its status and, for a benchmark, its rates.
std::string format_case(const CaseResult& result);
// The findings and the diagnosis, indented.
std::string format_verdict(const Verdict& verdict);
std::string format_failure(const CaseResult& result);
// What this convention of the op means, in the dtypes of its passing cases. Empty if that is not known.
std::string meaning_in(const Report& report, const std::string& op, const std::string& convention);
// Skips with their reasons, and what else limits what the run shows.
std::string format_caveats(const Report& report);
// Failures in full, up to so many for an op; then skips with their reasons, caveats and the counts.
std::string format_summary(const Report& report, Index failures_per_op);

}  // namespace kassay
