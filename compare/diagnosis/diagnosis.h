// Says what a wrong output looks like and where it is wrong. A cause is named only after it was checked.
#pragma once

#include <string>

#include "kassay/compare/judge/trial.h"

namespace kassay {

// The last line of a diagnosis that has no cause to offer.
inline constexpr const char* kNothingFits = "No known convention, allowance, parameter or bug fits.";

struct DiagnosedTrial {
  Trial trial;
  // A sentence a line. Those that name a cause begin with "Matches".
  std::string diagnosis;
};

// Runs the trial of `closest`, the accepted variant that fits best, and explains why it fails.
DiagnosedTrial diagnose(const Problem& problem, const Observed& observed, const Variant& closest,
                        const JudgeOptions& options);

}  // namespace kassay
