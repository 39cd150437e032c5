// Says what a wrong output looks like and where it is wrong. A cause is named only after it was checked.
#pragma once

#include <string>
#include <vector>

#include "kassay/compare/diagnosis/grounds.h"
#include "kassay/compare/judge/trial.h"

namespace kassay {

struct DiagnosedTrial {
  Variant variant;  // the accepted one that the cause fits under; the closest if there is no cause
  Trial trial;
  std::string diagnosis;
  Grounds grounds;
};

// Explains why the outputs fail. `closest` is the accepted variant that fits them best as they are.
DiagnosedTrial diagnose(const Problem& problem, const Observed& observed, const Variant& closest,
                        const JudgeOptions& options);

// What the outputs, right or wrong under `variant`, say of each of options.suspects.
std::vector<Cause> hear_suspects(const Problem& problem, const Observed& observed, const Variant& variant,
                                 const JudgeOptions& options);

}  // namespace kassay
