// A case that a kernel declines for its shape would take its pattern and its layout with it. So they are
// tried at the nearest shape that the kernel takes.
#pragma once

#include "kassay/harness/plan/job.h"

namespace kassay {

// `jobs` are those of all shards, and `results` those of this one. What another shard would show is found by
// running that case here too, so a case has the same stand-in however the run is split.
// Gives the stand-ins for this op that got a verdict, tagged kStandIn.
std::vector<CaseResult> run_stand_ins(const Op& op, const std::vector<Job>& jobs,
                                      const std::vector<CaseResult>& results,
                                      const std::function<CaseResult(const Case&)>& run);

}  // namespace kassay
