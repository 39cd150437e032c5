// A cause that fits one case may fit it by chance. This holds each cause, and each "fails whenever", against
// the rest of the run and against fresh shapes.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "kassay/compare/report/report.h"
#include "kassay/reference/cases/case.h"

namespace kassay {

// For JudgeOptions::suspects.
using Suspects = std::vector<std::string>;

// The ways to learn more. Each gives a skip if it cannot run the case.
struct Retrials {
  // Judges the case at this index of the report again. Empty if its outputs cannot be had any more.
  std::function<CaseResult(std::size_t index, const Suspects&)> again;
  // Runs a case beyond the list. Empty if the kernel cannot be called.
  std::function<CaseResult(const Case&, const Suspects&)> fresh;
};

// Rewrites the diagnoses so that they offer only the causes that stand. It changes no status and no finding,
// and which cases it runs depends on their results alone, so that the ranks of a collective stay in step.
void cross_examine(Report& report, const Retrials& retrials = {});

}  // namespace kassay
