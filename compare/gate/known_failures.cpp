#include "kassay/compare/gate/known_failures.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include "kassay/compare/report/json.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

constexpr std::string_view kBlanks = " \t\r";

std::string_view trimmed(std::string_view text, std::string_view leading) {
  text.remove_prefix(std::min(text.find_first_not_of(leading), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

}  // namespace

std::vector<KnownFailure> parse_known_failures(std::string_view text) {
  std::vector<KnownFailure> known;
  int number = 0;
  for (const std::string& whole : split(without_byte_order_mark(text), '\n')) {
    ++number;
    const std::string_view line = trimmed(whole, kBlanks);
    if (line.empty() || line.front() == '#') continue;
    const std::string_view pattern = line.substr(0, line.find_first_of(kBlanks));
    const std::string_view reason = trimmed(line.substr(pattern.size()), " \t#");
    if (reason.empty())
      throw InputError(fmt::format("line {} gives no reason after {:.200}", number, pattern));
    known.push_back({std::string(pattern), std::string(reason)});
  }
  return known;
}

void mark_known_failures(Report& report, const std::vector<KnownFailure>& known) {
  for (const KnownFailure& entry : known) {
    bool passes = false, fails = false;
    for (CaseResult& result : report.cases) {
      if (result.id != entry.pattern && fnmatch(entry.pattern.c_str(), result.id.c_str(), 0) != 0) continue;
      passes = passes || result.status == Status::Pass;
      fails = fails || result.status == Status::Fail;
      if (result.status == Status::Fail && result.known_failure.empty()) result.known_failure = entry.reason;
    }
    if (passes && !fails && !contains(report.fixed, entry.pattern)) report.fixed.push_back(entry.pattern);
  }
}

}  // namespace kassay
