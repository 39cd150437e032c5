// Where the kernels of this family may round, and the short cuts that they may be allowed.
#pragma once

#include "kassay/reference/activation/conventions.h"
#include "kassay/reference/error/rounding_point.h"
#include "kassay/reference/op/problem.h"

namespace kassay::layer {

using activation::kRoundOnce;

// rope

inline constexpr const char* kOneProductCost =
    "rounds one product to 16 bits before the sum: about 1.2 times the error of one rounding, and few "
    "correct digits where the two cancel";

inline const Behaviour kRoundProducts{
    .name = "round-products",
    .doc = "Every step is in T: the table and both products are rounded to it before the sum.",
    .cost =
        "rounds both products to 16 bits before the sum: about 1.4 times the error of one rounding, and few "
        "correct digits where they cancel"};
// Compilers fuse one product into the sum, and may choose another for each half of a pair.
inline const Behaviour kRoundSineProducts{
    .name = "round-sine-products",
    .doc = "In T with a fused multiply-add: the table and the products with the sine are rounded.",
    .cost = kOneProductCost};
inline const Behaviour kRoundCosineProducts{
    .name = "round-cosine-products",
    .doc = "In T with a fused multiply-add: the table and the products with the cosine are rounded.",
    .cost = kOneProductCost};
inline const Behaviour kRoundFirstProducts{
    .name = "round-first-products",
    .doc =
        "In T with a fused multiply-add: the table and the products with a pair's first element are rounded.",
    .cost = kOneProductCost};
inline const Behaviour kRoundSecondProducts{.name = "round-second-products",
                                            .doc =
                                                "In T with a fused multiply-add: the table and the products "
                                                "with a pair's second element are rounded.",
                                            .cost = kOneProductCost};
inline const Behaviour kRoundedTable{"rounded-table", "An f32 cos_sin is rounded to T before it is used."};

// causal_conv1d

inline const Behaviour kRoundThenActivate{
    .name = "round-then-activate",
    .doc = "The sum, with its bias, is rounded to T before the activation.",
    .cost = "rounds to 16 bits before the activation: about 1.6 times the error of one rounding"};
inline const Behaviour kRoundThenBias{
    .name = "round-then-bias",
    .doc = "The sum is rounded to T before the bias is added, and again before the activation.",
    .cost = "rounds to 16 bits twice before the store: about 1.8 times the error of one rounding"};
inline const Behaviour kRoundEachTap{
    .name = "round-each-tap",
    .doc = "As round-then-bias, and each product is rounded to T before the fp32 sum.",
    .cost = "rounds every product and two sums to 16 bits: about 1.9 times the error of one rounding"};
inline const Behaviour kRoundedProducts{"rounded-products",
                                        "Each product is rounded to T before it is added."};

// moe_route

inline const Behaviour kTanhSigmoid{
    .name = "tanh-sigmoid",
    .doc = "As round-once, with the sigmoid as (1 + tanh(x/2)) / 2.",
    .widens_earlier = true,
    .cost = "takes the sigmoid from a tanh: a score errs by up to 1.5e-7, however small it is"};
inline const Behaviour kRoundWeights{
    .name = "round-weights",
    .doc = "The choice is made in fp32, and the weights are rounded to T before the factor.",
    .cost = "rounds the weights to 16 bits before the factor: they err by up to 0.4% in bf16"};
inline const Behaviour kRoundScores{
    .name = "round-scores",
    .doc = "The scores are rounded to T, and so may be their sums with a bias in T. The rest is in fp32.",
    .cost = "scores in 16 bits: of two experts within 0.8% of each other in bf16, the worse may be chosen"};
inline const Behaviour kRoundEachStep{
    .name = "round-each-step",
    .doc = "As round-scores, and the sum of the weights and each quotient are rounded to T too.",
    .cost =
        "computes in 16 bits: of two experts within 0.8% of each other in bf16, the worse may be chosen, "
        "and the weights err by about 1%"};
inline const Behaviour kZeroedGroups{"zeroed-groups",
                                     "The experts of dropped groups stay in the choice, with a score of 0."};

// Both causal_conv1d and moe_route.
inline const Behaviour kFastTanh{"fast-tanh", "The sigmoid uses tanh.approx, good to 2^-11."};

// A rounding to T.
inline RoundingPoint point_in_t(const Problem& problem, const Variant& variant, bool taken,
                                Rounds rounds = Rounds::Taken) {
  const DType t = problem.dtype("T");
  return {taken ? rounds : Rounds::Skipped, t, variant.rounding(t)};
}

}  // namespace kassay::layer
