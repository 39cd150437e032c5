// Makes up cases that differ from a failing one in one size, to test what was concluded from a run's list.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kassay/compare/report/report.h"
#include "kassay/reference/cases/case.h"

namespace kassay::diagnosis {

// A kernel may be built for some sizes only. So a new size is as well aligned as all that it was run on, is a
// power of two if they all were, and is at most about twice the largest.
class FreshShapes {
 public:
  FreshShapes(const Report& report, const std::string& op);

  // Up to `most` that were not given before, from the best of these failures to vary. Sizes that `about`
  // mentions are varied most. None if no failure is a case of a modest size.
  std::vector<Case> near(const std::vector<const CaseResult*>& failures, std::size_t most,
                         const std::string& about = "");

 private:
  [[nodiscard]] std::vector<Case> vary(const Case& example, const Knob& knob) const;

  std::vector<Case> ran_;
  std::set<std::string> given_;
};

}  // namespace kassay::diagnosis
