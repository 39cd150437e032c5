#pragma once

#include <functional>

#include "kassay/reference/norm/formula.h"

namespace kassay::norm {

// s for a run of whole rows of x. If it is given a sink, it yields residual_out.
using SumAt = std::function<Value(Index first, Extent extent, const Sink* sink)>;

// For every op of the family: the problem's tensors say which steps it has.
Oracle make_norm_oracle(const Scene<Taps>& scene, Points points);
// For a sum of the caller's own, in runs of at least `run_elements`, each a block.
Oracle make_norm_oracle(const Scene<Taps>& scene, Points points, SumAt sum_at, Index run_elements);

}  // namespace kassay::norm
