#include "kassay/compare/diagnosis/failure_groups.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "kassay/compare/diagnosis/run/conditions.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// The cause that the case names, or else one that it fits and another case names.
std::string key_of(const Verdict& verdict, const std::vector<std::string>& named) {
  const std::vector<Cause>& causes = verdict.grounds.causes;
  auto found = std::ranges::find(causes, Stance::Predicts, &Cause::stance);
  if (found == causes.end())
    found = std::ranges::find_if(causes, [&](const Cause& c) { return c.fits() && contains(named, c.key); });
  return found == causes.end() ? "" : found->key;
}

bool has_hint(const CaseResult& result) {
  return std::ranges::any_of(result.verdict.grounds.causes, &Cause::is_offered);
}

std::vector<FailureGroup> groups_of(const Report& report, const std::vector<std::size_t>& failed) {
  std::vector<std::string> named;
  for (const std::size_t index : failed) named.push_back(key_of(report.cases[index].verdict, {}));
  std::map<std::pair<std::string, std::string>, FailureGroup> by_kind;
  for (const std::size_t index : failed) {
    const CaseResult& result = report.cases[index];
    const std::string key = key_of(result.verdict, named), cause = named_cause(result.verdict);
    FailureGroup& group = by_kind[{symptom_of(result.verdict), key}];
    group.op = result.op;
    group.key = key;
    group.with_cause += cause.empty() ? 0 : 1;
    const bool adds_hint =
        has_hint(result) && !group.cases.empty() && !has_hint(report.cases[group.cases.front()]);
    const bool is_example = group.cause.empty() && (!cause.empty() || adds_hint);
    if (is_example) group.cause = cause;
    group.cases.insert(is_example ? group.cases.begin() : group.cases.end(), index);
  }
  std::vector<FailureGroup> groups;
  groups.reserve(by_kind.size());
  for (const auto& [kind, group] : by_kind) groups.push_back(group);
  std::ranges::stable_sort(groups, std::greater(), [](const FailureGroup& g) { return g.cases.size(); });
  return groups;
}

// `is_alone`: no other group of the op has its symptom, and so could belie an "only when".
std::string find_when(const Report& report, const FailureGroup& group, const std::vector<std::size_t>& of_op,
                      bool is_alone) {
  if (group.cases.size() == 1) return "";
  std::vector<Case> failing, passing;
  try {
    for (const std::size_t index : of_op) {
      const CaseResult& result = report.cases[index];
      const bool is_member = contains(group.cases, index);
      if (is_member || result.status == Status::Pass)
        (is_member ? failing : passing).push_back(parse_case(result.id));
      for (const Variation& variation : result.verdict.grounds.variations) {
        if (is_member || !variation.fails)
          (variation.fails ? failing : passing).push_back(parse_case(variation.id));
      }
    }
  } catch (const InputError&) {
    return "";  // Those of a capture have no settings.
  }
  const std::string when = diagnosis::describe_when(failing, passing);
  return is_alone || !when.starts_with("only") ? when : "";
}

}  // namespace

bool is_by_numbers(const Finding& finding) {
  static const std::vector<std::string> kTests{"interval", "codes", "nonfinite", "noise",
                                               "outlier",  "bias",  "tolerance"};
  return contains(kTests, finding.test);
}

std::string symptom_of(const Verdict& verdict) {
  if (verdict.findings.empty()) return "";
  return is_by_numbers(verdict.findings.front()) ? "numbers" : verdict.findings.front().test;
}

std::optional<Case> case_of(const CaseResult& result) {
  try {
    const Case c = parse_case(result.id);
    return c.op->name == result.op && c.id() == result.id ? std::optional(c) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::string named_cause(const Verdict& verdict) {
  const std::string& diagnosis = verdict.diagnosis;
  return diagnosis.starts_with("Matches") && !contains(diagnosis, '\n') ? diagnosis : "";
}

std::vector<FailureGroup> group_failures(const Report& report) {
  std::vector<FailureGroup> all;
  const auto symptom = [&](const FailureGroup& g) {
    return symptom_of(report.cases[g.cases.front()].verdict);
  };
  for (const std::string& op : report.ops()) {
    std::vector<std::size_t> of_op, failed;
    for (std::size_t i = 0; i < report.cases.size(); ++i) {
      if (report.cases[i].op != op) continue;
      of_op.push_back(i);
      if (report.cases[i].status == Status::Fail) failed.push_back(i);
    }
    const std::vector<FailureGroup> groups = groups_of(report, failed);
    for (FailureGroup group : groups) {
      group.when = find_when(report, group, of_op, std::ranges::count(groups, symptom(group), symptom) == 1);
      all.push_back(std::move(group));
    }
  }
  return all;
}

std::string describe_group(const FailureGroup& group) {
  if (group.cases.size() == 1) return "";
  std::string text = fmt::format("{} cases of {} fail like this", group.cases.size(), group.op);
  if (!group.cause.empty() && group.with_cause < group.cases.size())
    text += fmt::format(" ({} of them show the cause)", group.with_cause);
  return group.when.empty() ? text + "." : fmt::format("{}: it fails {}.", text, group.when);
}

}  // namespace kassay
