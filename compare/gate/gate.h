// Report + baseline → regressions. docs/gate.md gives the rules.
#pragma once

#include <set>

#include "kassay/compare/gate/accepted.h"
#include "kassay/compare/report/report.h"

namespace kassay {

struct GateOptions {
  bool bitwise = false;
  // The relative change of time that counts. By default 0.05 on a GPU, else 0.25.
  std::optional<double> max_slowdown;
  // Ids that the run's selection lists, with a kernel or not. They tell what is missing where the baseline
  // had another selection.
  std::set<std::string> selected;
  std::set<std::string> in_other_shards;
  std::vector<AcceptedChange> accepted;
};

// Throws InputError unless the report is whole and can be compared with.
void check_baseline(const Report& baseline);
Comparison compare_with_baseline(const Report& report, const Report& baseline,
                                 const GateOptions& options = {});

}  // namespace kassay
