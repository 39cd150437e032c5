#include "kassay/compare/diagnosis/cross_examination.h"

#include <algorithm>
#include <map>
#include <set>

#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/compare/diagnosis/run/fresh_shapes.h"
#include "kassay/compare/diagnosis/run/inquest.h"

namespace kassay {
namespace {

// These cost a new process or a long wait each time.
bool is_costly(const CaseResult& result) {
  return std::ranges::any_of(result.verdict.findings, [](const Finding& finding) {
    return finding.test == "crash" || finding.test == "fault" || finding.test == "timeout";
  });
}

// Runs shapes that could belie the group's condition, and says whether there were any.
bool test_condition(Report& report, const FailureGroup& group, diagnosis::FreshShapes& shapes,
                    const Retrials& retrials) {
  std::vector<const CaseResult*> members;
  for (const std::size_t index : group.cases) members.push_back(&report.cases[index]);
  CaseResult& example = report.cases[group.cases.front()];
  const Suspects suspects = group.key.empty() ? Suspects() : Suspects{group.key};
  const std::vector<Case> cases = shapes.near(members, is_costly(example) ? 3 : 12, group.when);
  for (const Case& c : cases) {
    const CaseResult result = retrials.fresh(c, suspects);
    const Cause* cause = result.verdict.grounds.find(group.key);
    const bool is_alike = result.status == Status::Fail &&
                          symptom_of(result.verdict) == symptom_of(example.verdict) &&
                          (cause == nullptr || cause->fits());
    if (is_alike || result.status == Status::Pass)
      example.verdict.grounds.variations.push_back({c.id(), is_alike});
    if (is_costly(result) && !is_alike) return false;
  }
  return !cases.empty() && !is_costly(example);
}

// A condition that the new cases change is a new claim, and is tested in turn.
void test_conditions(Report& report, const Retrials& retrials) {
  constexpr int kRounds = 3;
  std::map<std::string, diagnosis::FreshShapes> shapes;
  std::map<std::size_t, std::string> tested;
  std::set<std::size_t> exhausted;
  for (int round = 0; round < kRounds; ++round) {
    for (const FailureGroup& group : group_failures(report)) {
      const std::size_t example = group.cases.front();
      if (group.when.empty() || tested[example] == group.when || exhausted.contains(example)) continue;
      tested[example] = group.when;
      if (!test_condition(report, group, shapes.try_emplace(group.op, report, group.op).first->second,
                          retrials))
        exhausted.insert(example);
    }
  }
}

}  // namespace

void cross_examine(Report& report, const Retrials& retrials) {
  for (const std::string& op : report.ops()) diagnosis::hold_inquest(report, op, retrials);
  if (retrials.fresh) test_conditions(report, retrials);
}

}  // namespace kassay
