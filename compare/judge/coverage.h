// What was not judged is never a pass: when a trial with no finding has seen too little.
#pragma once

#include <string>
#include <vector>

#include "kassay/compare/judge/trial.h"

namespace kassay {

// Why the trial shows nothing; empty if it does.
std::string why_too_little(const Trial& trial, const JudgeOptions& options);

// Whether `variant` gets by only through what its `trial` left unseen: the reason, if the `rivals` that see
// most of that find it wrong, and else nothing.
std::string why_judged_less(const Problem& problem, const Observed& observed, const JudgeOptions& options,
                            const Variant& variant, const Trial& trial, const std::vector<Variant>& rivals);

}  // namespace kassay
