// SwiGLU with clamps, as in gpt-oss and DeepSeek-V4.
#pragma once

#include "kassay/reference/error/value.h"
#include "kassay/reference/op/known_bug.h"

namespace kassay::activation {

struct Limits {
  double lowest, highest;
};

struct ClampedTaps {
  Tap<Limits> gate_limits, up_limits;
  Tap<Value> activated;
  Tap<bool> swapped;
};

inline const Behaviour kRoundFactors{
    .name = "round-factors",
    .doc = "The activation and the up half plus addend are each rounded to T before the product.",
    .cost = "rounds to 16 bits twice before the store: about 1.7 times the error of one rounding"};
inline const Behaviour kRoundSteps{
    .name = "round-steps",
    .doc = "Each step is rounded to T, as in eager PyTorch: alpha · gate, the sigmoid and both factors.",
    .cost =
        "computes each step in 16 bits: about twice the error of one rounding, and in bf16 several percent "
        "where the gate is far below 0"};
inline const Behaviour kNanClamped{
    .name = "nan-clamped",
    .doc = "A clamp may turn NaN into its limit, as fminf and fmaxf do.",
    .allowed_by_default = true,
    .cost = "clamps NaN to the limit, so a NaN input gives an ordinary output"};

Oracle make_clamped_oracle(const Scene<ClampedTaps>& scene);

}  // namespace kassay::activation
