// The known bugs of the norms and of the quantiser.
#pragma once

#include <string>
#include <vector>

#include "kassay/reference/norm/formula.h"

namespace kassay::norm {

using Bugs = std::vector<KnownBug<Taps>>;

Bugs norm_bugs();
Bugs quantiser_bugs(bool has_xscale);
Bugs residual_bugs();
Bugs head_bugs();
Bugs layernorm_bugs();
Bugs gated_bugs();

// See Op::explain.
std::string explain_zero_rows(const Problem& problem, const TensorMap& outputs, std::string_view output,
                              const Spans& wrong);
std::string explain_large_means(const Problem& problem, const TensorMap& outputs, std::string_view output,
                                const Spans& wrong);

}  // namespace kassay::norm
