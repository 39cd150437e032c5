#include "kassay/compare/diagnosis/failure_groups.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/compare/diagnosis/run/conditions.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// One bug gives wrong numbers in many guises, so those count as one symptom.
std::string symptom_of(const Verdict& verdict) {
  static const std::vector<std::string> kByNumbers{"interval", "codes", "nonfinite",
                                                   "noise",    "bias",  "tolerance"};
  const std::string test = verdict.findings.empty() ? "" : verdict.findings.front().test;
  return contains(kByNumbers, test) ? "numbers" : test;
}

// "Matches with eps = 0, not 1e-05." and "... not 0.001." are one cause.
std::string gist_of(const std::string& cause) { return cause.substr(0, cause.rfind(", not ")); }

// Nothing if an id is not a case's, as those from a file are not.
std::vector<Case> cases_of(const Report& report, const std::vector<std::size_t>& indices) {
  std::vector<Case> cases;
  try {
    for (const std::size_t index : indices) cases.push_back(parse_case(report.cases[index].id));
  } catch (const InputError&) {
    return {};
  }
  return cases;
}

// Cases too small to show a cause join the group that shows the only one.
void add_groups(const Report& report, const std::vector<std::size_t>& alike,
                std::vector<FailureGroup>& groups) {
  std::vector<FailureGroup> named;
  FailureGroup rest{report.cases[alike.front()].op};
  for (const std::size_t index : alike) {
    const std::string cause = named_cause(report.cases[index].verdict);
    if (cause.empty()) {
      rest.cases.push_back(index);
      continue;
    }
    auto group =
        std::ranges::find(named, gist_of(cause), [](const FailureGroup& g) { return gist_of(g.cause); });
    if (group == named.end()) group = named.insert(group, {rest.op, {}, cause});
    group->cases.push_back(index);
    ++group->with_cause;
  }
  if (named.size() == 1) {
    named.front().cases.insert(named.front().cases.end(), rest.cases.begin(), rest.cases.end());
  } else if (!rest.cases.empty()) {
    named.push_back(rest);
  }
  groups.insert(groups.end(), named.begin(), named.end());
}

}  // namespace

std::string named_cause(const Verdict& verdict) {
  const std::string& diagnosis = verdict.diagnosis;
  return diagnosis.starts_with("Matches") && !contains(diagnosis, '\n') ? diagnosis : "";
}

std::vector<FailureGroup> group_failures(const Report& report) {
  std::vector<FailureGroup> groups;
  for (const std::string& op : report.ops()) {
    std::map<std::string, std::vector<std::size_t>> by_symptom;
    std::vector<std::size_t> passed;
    for (std::size_t i = 0; i < report.cases.size(); ++i) {
      const CaseResult& result = report.cases[i];
      if (result.op == op && result.status == Status::Fail)
        by_symptom[symptom_of(result.verdict)].push_back(i);
      if (result.op == op && result.status == Status::Pass) passed.push_back(i);
    }
    if (by_symptom.empty()) continue;
    const std::size_t first = groups.size();
    for (const auto& [symptom, alike] : by_symptom) add_groups(report, alike, groups);
    std::stable_sort(
        groups.begin() + static_cast<Index>(first), groups.end(),
        [](const FailureGroup& a, const FailureGroup& b) { return a.cases.size() > b.cases.size(); });
    const std::vector<Case> passing = cases_of(report, passed);
    for (std::size_t i = first; i < groups.size(); ++i)
      groups[i].when = diagnosis::describe_when(cases_of(report, groups[i].cases), passing);
  }
  return groups;
}

std::string describe_group(const FailureGroup& group) {
  if (group.cases.size() == 1) return "";
  std::string text = fmt::format("{} cases of {} fail like this", group.cases.size(), group.op);
  if (!group.cause.empty() && group.with_cause < group.cases.size())
    text += fmt::format(" ({} of them show the cause)", group.with_cause);
  return group.when.empty() ? text + "." : fmt::format("{}: it fails {}.", text, group.when);
}

}  // namespace kassay
