// Where an attention kernel may round.
#pragma once

#include "kassay/reference/error/attention/softmax.h"
#include "kassay/reference/op/flush_subnormals.h"
#include "kassay/reference/op/variant.h"

namespace kassay::attention {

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
inline const Behaviour kRoundCache{
    .name = "round-cache",
    .doc = "As round-partials, but K and V are rounded to T once they are multiplied by their scales.",
    .cost = "rounds the scaled cache to 16 bits, which adds little to the error of its fp8 codes"};

// FlashInfer and FlashAttention 3 have no other tanh.
inline const Behaviour kFastTanh{
    .name = "fast-tanh",
    .doc = "The soft cap may use tanh.approx, good to 2^-11.",
    .allowed_by_default = true,
    .cost = "takes the soft cap from tanh.approx: a score is off by up to 0.05%"};
inline const Behaviour kStepwise{
    "stepwise", "The scaled q, the scores and the softmax may be rounded to T, as in eager PyTorch."};

// For the merge.
inline const Behaviour kRoundOnce{"round-once", "fp32 throughout, and one rounding at the store."};
inline const Behaviour kInterpolated{
    .name = "interpolated",
    .doc = "fp32, as out_a + w·(out_b - out_a), whose error follows even a part that has no weight.",
    .widens_earlier = true};
inline const Behaviour kStepwiseMerge{"stepwise",
                                      "The weights, products and running sums may be rounded to T."};

inline Arithmetic arithmetic_of(DType t, const Variant& variant) {
  const bool cache = variant.is(kRoundCache), partials = cache || variant.is(kRoundPartials);
  return {t,
          variant.rounding(t),
          {.sum = partials || variant.is(kRoundWeightSum),
           .partials = partials,
           .stepwise = variant.is(kStepwise),
           .flushes = variant.is(kFlushSubnormals),
           .cache = cache,
           .fast_tanh = variant.is(kFastTanh)}};
}

}  // namespace kassay::attention
