#include "kassay/compare/report/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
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

void CaseResult::note_dtypes(const DTypeMap& slots) {
  for (const auto& [slot, dtype] : slots) dtypes.set(slot, name_of(dtype));
}

void CaseResult::conclude(Verdict reached) {
  verdict = std::move(reached);
  status = verdict.failed() ? Status::Fail : Status::Pass;
  if (!verdict.failed() && !verdict.ok()) skip("inconclusive: " + verdict.inconclusive);
  if (verdict.ok() && verdict.judged() == 0) skip("the outputs are empty");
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

std::vector<std::string> left_unverified(const Report& report) {
  std::vector<std::string> sentences;
  const auto add_cases = [&](const char* what, const std::function<bool(const CaseResult&)>& is_one) {
    const auto first = std::ranges::find_if(report.cases, is_one);
    if (first == report.cases.end()) return;
    const Index others = std::ranges::count_if(report.cases, is_one) - 1;
    sentences.push_back(fmt::format("{} {}{}.", what, first->id.empty() ? "the case" : first->id,
                                    others > 0 ? fmt::format(" and {} more", others) : ""));
  };
  add_cases("A bug in kassay cost the verdict on", [](const CaseResult& c) { return c.blame == "kassay"; });
  add_cases("A failure of the machine cost the verdict on",
            [](const CaseResult& c) { return c.blame == "machine"; });
  add_cases("The emulator could not run", [](const CaseResult& c) { return c.blame == "emulator"; });
  add_cases("Too little could be judged of", [](const CaseResult& c) {
    return c.named && !c.verdict.inconclusive.empty() && !c.verdict.failed();
  });
  std::vector<std::string> names;
  for (const NamedOps& named : report.named_ops) {
    const auto verifies = [&](const CaseResult& c) {
      return c.status != Status::Skip && contains(named.ops, c.op);
    };
    if (!report.complete || (report.shard && named.in_other_shards)) continue;
    if (std::ranges::none_of(report.cases, verifies)) names.push_back(named.name);
  }
  if (!names.empty()) sentences.push_back(fmt::format("No case of {} was verified.", join(names, " or ")));
  return sentences;
}

std::string why_inconclusive(const Report& report, std::optional<Index> max_skipped) {
  const Summary counts = report.summary();
  if (!report.complete) return "The run is incomplete.";
  if (max_skipped && counts.skipped > *max_skipped)
    return "More cases were skipped than --max-skipped allows.";
  if (counts.passed + counts.failed == counts.known) return "Nothing was verified.";
  if (const auto sentences = left_unverified(report); !sentences.empty()) return join(sentences, " ");
  return report.gate && report.gate->compared == 0 ? "Nothing could be compared with the baseline." : "";
}

ExitStatus exit_status(const Report& report, std::optional<Index> max_skipped) {
  const Summary counts = report.summary();
  if (counts.failed > counts.known || counts.regressed > 0) return kFailed;
  return why_inconclusive(report, max_skipped).empty() ? kPassed : kNothingVerified;
}

}  // namespace kassay
