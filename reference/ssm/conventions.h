// Where a kernel of the scan or of one of its stages may round.
#pragma once

#include "kassay/reference/op/flush_subnormals.h"
#include "kassay/reference/ssm/taps.h"

namespace kassay::ssm {

inline const Behaviour kRoundOnce{"round-once", "fp32 throughout, and one rounding at the store."};
inline const Behaviour kPlainLog{
    .name = "plain-log",
    .doc = "softplus is log(1 + exp(v)), whose error is absolute: 4e-7 however small d is.",
    .cost =
        "takes softplus as log(1 + exp(v)): a step size is off by up to 4e-7, which is 0.04% of a step of "
        "0.001"};
inline const Behaviour kRoundState{
    .name = "round-state",
    .doc = "y is read from the state as it is stored; softplus has either form.",
    .cost = "reads y from the stored state: in 16 bits, about 1.4 times the error of one rounding"};

// Three ops have a convention of this name, each for the operands of its own products.
inline const Behaviour kRoundScanOperands{
    .name = "round-operands",
    .doc =
        "Chunked: C·B, its weighted form, the weighted B and each chunk's entry state may be rounded to T.",
    .cost =
        "may round each term to 16 bits twice, as matrix units need: about 1.7 times the error of one "
        "rounding, "
        "and "
        "even an f32 state has 16-bit accuracy"};
inline const Behaviour kRoundB{
    .name = "round-operands",
    .doc = "The weighted B is rounded to T before the product.",
    .cost = "rounds the weighted B to 16 bits, as matrix units need: the f32 states have 16-bit accuracy"};
inline const Behaviour kRoundMixing{
    .name = "round-operands",
    .doc = "The weighted CB is rounded to T before the product.",
    .cost =
        "rounds the weighted CB to 16 bits, as matrix units need: about 1.4 times the error of one rounding"};
inline const Behaviour kRoundX{
    .name = "round-x",
    .doc = "The weight goes to x, which is rounded to T before the product.",
    .cost = "rounds the weighted x to 16 bits, as matrix units need: the f32 states have 16-bit accuracy"};

inline const Behaviour kRoundedCarry{"rounded-carry",
                                     "The state is carried from chunk to chunk in T, not in fp32."};

// Of the whole scan.
inline scan::OperandRounding operand_rounding(const Scene<Taps>& scene) {
  if (scene.variant.is(kRoundOnce)) return {};
  return {scene.problem.dtype("T"), scene.variant.halves, scene.variant.is(kFlushSubnormals)};
}

}  // namespace kassay::ssm
