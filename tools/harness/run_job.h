// Runs one case on a device and judges it.
#pragma once

#include "kassay/harness/plan/job.h"
#include "kassay/harness/plan/target.h"

namespace kassay {

// A failing kernel gives a failed result. Throws InputError only for a named job or a bad file.
CaseResult run_job(Target& target, const Job& job, const RunOptions& options = {});

// After this result a GPU can be used no more by this process.
bool lost_device(const CaseResult& result);

// What every way of running a job starts from.
struct PreparedJob {
  device::Device& device;
  RankGroup& group;
  const Kernel& kernel;
  const Problem& problem;  // its inputs not yet in memory
  const Placement& placement;
  const JudgeOptions& judging;
};

// Other data to run a job's kernel on first, at the same addresses: a cached result or stale state then
// fails. A suite leaves that to its small cases.
std::optional<Problem> decoy_for(const Job& job, const PreparedJob& prepared, bool in_suite);

// Calls the inspectors.
void inspect(const RunOptions& options, const JudgedCall& call, CaseResult& result);

// Prepares the job for `body`, and turns what that throws into a skip or a failure.
CaseResult attempt_job(Target& target, const Job& job, const RunOptions& options,
                       const std::function<void(const PreparedJob&, CaseResult&)>& body);

}  // namespace kassay
