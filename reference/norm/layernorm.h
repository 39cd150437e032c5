#pragma once

#include "kassay/reference/norm/formula.h"

namespace kassay::norm {

// Where a convention rounds to T.
struct LayerNormPoints {
  bool norm = false;     // (x - mean) · r, before the weight
  bool product = false;  // that times the weight, before the bias

  bool operator==(const LayerNormPoints&) const = default;
};

inline const Behaviour kOnePass{
    "one-pass", "The variance is mean(x²) - mean(x)², which cancels where the mean is far above the spread."};

Conventions<LayerNormPoints> layernorm_conventions();
// Taps::sum and Taps::measured see x - mean.
Oracle make_layernorm_oracle(const Scene<Taps>& scene, LayerNormPoints points);

}  // namespace kassay::norm
