#pragma once

#include "kassay/reference/quant/first_halves.h"

namespace kassay::quant {

// For each group of z: scale = rule(max|z|), and q = clamp(z / scale, ±qmax).
Oracle make_group_oracle(const Scene<Taps>& scene, const FirstHalf& values);
// q = clamp(z / scale, ±qmax), where the scale is an input.
Oracle make_static_oracle(const Scene<Taps>& scene, const FirstHalf& values);

}  // namespace kassay::quant
