// The one way of a case: plan, call, judge and explain, report.
#pragma once

#include "kassay/harness/plan/job.h"
#include "kassay/harness/plan/target.h"

namespace kassay {

// A failing kernel gives a failed result. Throws Interrupted, and InputError for a named job or a bad file.
CaseResult run_job(Target& target, const Job& job, const RunOptions& options = {});

// After this result a GPU can be used no more by this process.
bool lost_device(const CaseResult& result);

}  // namespace kassay
