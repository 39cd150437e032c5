#include "kassay/compare/gate/known_failures.h"

#include <fmt/core.h>

#include "kassay/compare/gate/list_lines.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {

std::vector<KnownFailure> parse_known_failures(std::string_view text) {
  std::vector<KnownFailure> known;
  for_each_entry(text, [&](ListLine line) {
    const std::string pattern = line.take_word();
    if (line.is_after_star() && pattern.find_first_of("/*") == std::string::npos)
      throw InputError(
          "starts with a *, which may be a bullet or a glob; write - for the one, or */* for the other");
    if (!can_name_cases(pattern))
      throw InputError(fmt::format("starts with {:.200}, which names no case; */* stands for all", pattern));
    known.push_back({pattern, line.reason()});
  });
  return known;
}

void mark_known_failures(Report& report, const std::vector<KnownFailure>& known) {
  for (const KnownFailure& entry : known) {
    bool passes = false, fails = false;
    for (CaseResult& result : report.cases) {
      if (!matches(entry.pattern, result.id)) continue;
      passes = passes || result.status == Status::Pass;
      fails = fails || result.status == Status::Fail;
      if (result.status == Status::Fail && result.known_failure.empty()) result.known_failure = entry.reason;
    }
    if (passes && !fails && !contains(report.fixed, entry.pattern)) report.fixed.push_back(entry.pattern);
  }
}

}  // namespace kassay
