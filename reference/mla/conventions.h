// Where an attention kernel may round.
#pragma once

#include "kassay/reference/error/attention/softmax.h"
#include "kassay/reference/op/flush_subnormals.h"
#include "kassay/reference/op/variant.h"

namespace kassay::mla {

// Each includes those before it.
inline const Behaviour kRoundWeights{
    .name = "round-weights",
    .doc = "fp32, but the softmax weights may be rounded to T before they multiply V.",
    .cost =
        "may round the softmax weights to 16 bits, as matrix units need: about 1.4 times the error of one "
        "rounding"};
inline const Behaviour kRoundWeightSum{.name = "round-weight-sum",
                                       .doc = "The denominator may also sum the rounded weights.",
                                       .widens_earlier = true,
                                       .cost =
                                           "sums the softmax weights after rounding them to 16 bits: the LSE "
                                           "is off by up to 0.004 in bf16 and 0.0005 in f16"};
inline const Behaviour kRoundPartials{.name = "round-partials",
                                      .doc = "Each split's output may also be rounded to T before the merge.",
                                      .widens_earlier = true,
                                      .cost =
                                          "rounds the softmax weights and each split's output to 16 bits: "
                                          "about 1.7 times the error of one rounding"};
inline const Behaviour kStepwise{
    "stepwise", "The scaled q, the scores and the softmax may be rounded to T, as in eager PyTorch."};

// For the merge.
inline const Behaviour kRoundOnce{"round-once", "fp32 throughout, and one rounding at the store."};
inline const Behaviour kStepwiseMerge{"stepwise",
                                      "The weights, products and running sums may be rounded to T."};

inline attention::Arithmetic arithmetic_of(DType t, const Variant& variant) {
  const bool partials = variant.is(kRoundPartials);
  return {t,
          variant.rounding(t),
          {.sum = partials || variant.is(kRoundWeightSum),
           .partials = partials,
           .stepwise = variant.is(kStepwise),
           .flushes = variant.is(kFlushSubnormals)}};
}

}  // namespace kassay::mla
