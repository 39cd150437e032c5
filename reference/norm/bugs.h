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
// For an op that stores both y and residual_out. `--allow truncate` covers only a kernel that truncates both.
KnownBug<Taps> y_truncated();
Bugs head_bugs();
Bugs layernorm_bugs();
Bugs gated_bugs();

// See Op::explain.
std::string explain_zero_rows(const Problem& problem, const TensorMap& outputs, std::string_view output,
                              const Spans& wrong);
std::string explain_large_means(const Problem& problem, const TensorMap& outputs, std::string_view output,
                                const Spans& wrong);

}  // namespace kassay::norm
