// The oracle of mla_decode_split.
#pragma once

#include "kassay/reference/attention/rows.h"

namespace kassay::mla {

Oracle make_split_oracle(const Scene<attention::AttentionTaps>& scene);

}  // namespace kassay::mla
