#pragma once

#include "kassay/reference/op/problem.h"

namespace kassay::mla {

// For mla_decode and mla_prefill.
Oracle make_attention_oracle(const Problem& problem, const Variant& variant);
// For mla_decode_split.
Oracle make_split_oracle(const Problem& problem, const Variant& variant, const TensorMap& outputs);

}  // namespace kassay::mla
