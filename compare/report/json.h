// Reports as JSON. docs/usage.md describes the schema.
#pragma once

#include <string>
#include <string_view>

#include "kassay/compare/report/report.h"

namespace kassay {

inline constexpr int kReportSchema = 1;

std::string to_json(const Report& report);
std::string to_json(const CaseResult& result);
// Both throw InputError.
Report report_from_json(std::string_view text);
CaseResult case_result_from_json(std::string_view text);

// With U+FFFD for each byte that is not UTF-8, as in a report.
std::string as_utf8(const std::string& text);
// Throws InputError for UTF-16.
std::string_view without_byte_order_mark(std::string_view text);

}  // namespace kassay
