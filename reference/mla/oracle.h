#pragma once

#include "kassay/reference/mla/rows.h"

namespace kassay::mla {

// For mla_decode and mla_prefill.
Oracle make_attention_oracle(const Scene<AttentionTaps>& scene);
// For mla_decode_split.
Oracle make_split_oracle(const Scene<AttentionTaps>& scene);

}  // namespace kassay::mla
