// Sorts a run's failures into groups that look like one bug each.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kassay/compare/report/report.h"
#include "kassay/reference/cases/case.h"

namespace kassay {

struct FailureGroup {
  std::string op;
  std::vector<std::size_t> cases;  // indices into the report's; the first is the best example
  std::string cause;               // the example's, if it names one
  std::size_t with_cause = 0;      // the cases that name it too
  std::string key;                 // of the cause that fits them all, if one does
  std::string when;                // "whenever n % 8 != 0"; empty if nothing sets them apart
};

std::vector<FailureGroup> group_failures(const Report& report);
// "12 cases of gelu fail like this, whenever n % 8 != 0." Empty for a group of one.
std::string describe_group(const FailureGroup& group);

// What kind of failure it is. One bug gives wrong numbers in many guises, so those count as one.
std::string symptom_of(const Verdict& verdict);
bool is_by_numbers(const Finding& finding);

// Nothing if the id is not a case's, as that of a capture is not.
std::optional<Case> case_of(const CaseResult& result);

// The diagnosis if it names exactly one cause; else empty.
std::string named_cause(const Verdict& verdict);

}  // namespace kassay
