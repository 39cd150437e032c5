// The ops that add a residual to the sum over ranks, and normalise that.
#pragma once

#include "kassay/reference/norm/formula.h"

namespace kassay::allreduce {

Oracle make_fused_oracle(const Scene<norm::Taps>& scene);

// Without the residual, as the scene's convention forms it.
Value sum_of_ranks(const Scene<norm::Taps>& scene, Index first, Extent extent);

}  // namespace kassay::allreduce
