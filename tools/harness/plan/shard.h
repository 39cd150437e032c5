// Splits jobs between machines, the same way on each.
#pragma once

#include "kassay/harness/plan/job.h"

namespace kassay {

// The work of running and judging a job, from its shapes alone, in about a nanosecond's units. It starts no
// thread, so a worker can still be forked afterwards.
Index estimate_cost(const Job& job);
Index estimate_cost(const Problem& problem, const Placement& placement);

// Deals `positions` in `jobs` to `count` parts, the costliest first, each to the part with the least so
// far. Each part is in ascending order.
std::vector<std::vector<Index>> deal(const std::vector<Job>& jobs, std::vector<Index> positions, Index count);

// `index` counts from 1.
Shard make_shard(const std::vector<Job>& jobs, Index index, Index count);

}  // namespace kassay
