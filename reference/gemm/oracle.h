// y = (a · a_scale)(b · b_scale)ᵀ · alpha + bias, with each expert's b for its own rows.
#pragma once

#include "kassay/reference/op/known_bug.h"

namespace kassay::gemm {

struct Taps {
  Tap<double, Index, Index> bias;  // by row and column of y
};

Oracle make_gemm_oracle(const Scene<Taps>& scene);

}  // namespace kassay::gemm
