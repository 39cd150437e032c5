// Runs variations of a failing case, to find what the failure needs and the smallest case that shows it.
#pragma once

#include <functional>

#include "kassay/compare/diagnosis/cross_examination.h"
#include "kassay/compare/report/report.h"
#include "kassay/reference/cases/case.h"

namespace kassay {

// Gives a skip for a case that is not valid. A kernel that runs longer than `seconds` has failed.
using RunCase = std::function<CaseResult(const Case&, double seconds, const Suspects&)>;

// If the same data pass in a plain layout or a single call, says so in the diagnosis.
void blame_run_settings(const Case& c, CaseResult& failure, const RunCase& run, double seconds);

// The result of the smallest case found that fails the same test, for the same cause if one is named.
CaseResult shrink(Case c, CaseResult failure, const RunCase& run, double seconds);

// Does both for the example of each group of failures, in about so many seconds in all. A capture has no
// settings to vary, and is left as it is.
void shrink_failures(Report& report, const RunCase& run, double seconds);

}  // namespace kassay
