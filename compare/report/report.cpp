#include "kassay/compare/report/report.h"

#include <algorithm>
#include <set>

#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.empty() ? 0 : (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

std::string name_of(Status status) {
  return status == Status::Pass ? "pass" : status == Status::Fail ? "fail" : "skip";
}

double Timing::median_seconds() const { return median(seconds); }
double Timing::share_of_copy() const { return bytes / median_seconds() / median(copy_rates); }

void CaseResult::conclude(Verdict reached) {
  verdict = std::move(reached);
  status = verdict.ok() ? Status::Pass : Status::Fail;
  if (verdict.ok() && verdict.judged() == 0) skip("no output element is inside the op's domain");
}

void CaseResult::skip(std::string why) {
  status = Status::Skip;
  skip_reason = std::move(why);
}

Summary Report::summary() const {
  Summary counts;
  for (const CaseResult& result : cases) {
    ++(result.status == Status::Pass   ? counts.passed
       : result.status == Status::Fail ? counts.failed
                                       : counts.skipped);
    counts.known += Index{result.status == Status::Fail && !result.known_failure.empty()};
  }
  if (gate) {
    std::set<std::string_view> subjects;
    for (const Change& change : gate->regressions) subjects.insert(change.subject);
    counts.regressed = std::ssize(subjects);
  }
  return counts;
}

std::vector<std::string> Report::ops() const {
  std::vector<std::string> names;
  for (const CaseResult& result : cases) {
    if (!contains(names, result.op)) names.push_back(result.op);
  }
  return names;
}

std::vector<std::string> Report::conventions(const std::string& op) const {
  std::optional<std::vector<std::string>> common;
  for (const CaseResult& result : cases) {
    if (result.op != op || result.status != Status::Pass) continue;
    common = common ? common_conventions(*common, result.verdict.conventions) : result.verdict.conventions;
  }
  return common.value_or(std::vector<std::string>());
}

std::string why_inconclusive(const Report& report, std::optional<Index> max_skipped) {
  const Summary counts = report.summary();
  if (!report.complete) return "The run is incomplete.";
  if (max_skipped && counts.skipped > *max_skipped)
    return "More cases were skipped than --max-skipped allows.";
  if (counts.passed + counts.failed == counts.known) return "Nothing was verified.";
  return report.gate && report.gate->compared == 0 ? "Nothing could be compared with the baseline." : "";
}

ExitStatus exit_status(const Report& report, std::optional<Index> max_skipped) {
  const Summary counts = report.summary();
  if (counts.failed > counts.known || counts.regressed > 0) return kFailed;
  return why_inconclusive(report, max_skipped).empty() ? kPassed : kNothingVerified;
}

}  // namespace kassay
