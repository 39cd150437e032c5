// The first stage of a case: what will be called, on what, and how it will be judged.
#pragma once

#include "kassay/harness/plan/job.h"
#include "kassay/harness/plan/target.h"

namespace kassay {

struct Plan {
  const Job& job;
  device::Device& device;
  RankGroup& group;
  const Kernel& kernel;
  Problem problem;  // its inputs not yet in memory
  Placement placement;
  JudgeOptions judging;  // with the convention that the kernel is held to, and this case's sampling
};

// Throws Skipped if the case is not for this kernel, and InputError if it is invalid.
Plan make_plan(const Job& job, Target& target, RankGroup& group, const RunOptions& options);

// Other data to call the kernel on first, at the same addresses: a cached result or stale state then fails.
// Nothing if the case's tensors are over `most_bytes`, or come from a file.
std::optional<Problem> decoy_for(const Plan& plan, double most_bytes);
inline constexpr double kLargestDecoy = 0x1p31;

}  // namespace kassay
