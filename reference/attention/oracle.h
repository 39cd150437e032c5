// The oracle of every op that gives attention's `out` and `lse`.
#pragma once

#include "kassay/reference/attention/rows.h"

namespace kassay::attention {

// For yield: row `index` of `output`.
Expected run_of(const AttendedRow& row, std::string_view output, Index index);

Oracle make_attention_oracle(const Scene<AttentionTaps>& scene);

}  // namespace kassay::attention
