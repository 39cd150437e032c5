// Says what a wrong output looks like. A hypothesis is offered only after it has explained the output.
#pragma once

#include <string>

#include "kassay/compare/trial.h"

namespace kassay {

// `failed` is the trial of `closest`, the accepted variant that fits best.
std::string diagnose(const Problem& problem, const Observed& observed, const JudgeOptions& options,
                     const Variant& closest, const Trial& failed);

}  // namespace kassay
