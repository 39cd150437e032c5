// The third stage of a case: one verdict, with its diagnosis, for all of the kernel's calls.
#pragma once

#include "kassay/harness/call/calls.h"

namespace kassay {

struct Judgement {
  Verdict verdict;
  Call call;  // the one that the verdict shows: one that failed, or else the first on the case's own data
};

// Makes the series' calls, and throws what it throws. Of several processes, only rank 0 returns.
Judgement judge_calls(const Plan& plan, CallSeries& series);

}  // namespace kassay
