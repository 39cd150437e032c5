// Where an activation kernel may round, and the short cuts that it may be allowed.
#pragma once

#include "kassay/reference/error/activations.h"
#include "kassay/reference/op/variant.h"

namespace kassay::activation {

inline const Behaviour kRoundOnce{"round-once", "fp32 throughout, and one rounding at the store."};
inline const Behaviour kRoundThenGate{
    .name = "round-then-gate",
    .doc = "The activation is rounded to T before the product.",
    .cost = "rounds to 16 bits once before the store: about 1.4 times the error of one rounding"};
inline const Behaviour kRoundProduct{
    .name = "round-product",
    .doc = "The product is rounded to T before it is scaled.",
    .cost = "rounds to 16 bits once before the cast to fp8: a few codes in a hundred at most move by one"};

inline const Behaviour kStepwise{
    .name = "stepwise",
    .doc = "Any step of the function, and any constant, may be rounded to T.",
    .cost =
        "computes each step in 16 bits: the error is up to 0.3% of |x| in bf16 and 0.04% in f16, so the "
        "result has no correct digit below about x = -3"};
inline const Behaviour kPolynomialErf{
    .name = "polynomial-erf",
    .doc = "erf is a polynomial that is good to 1.2e-6, as on CPUs.",
    .allowed_by_default = true,
    .cost = "takes erf from a polynomial: the error is up to 7e-7 of |x|, about twice that of erff"};
inline const Behaviour kFastTanh{"fast-tanh", "The gate uses tanh.approx, good to 2^-11."};
inline const Behaviour kRationalTanh{"rational-tanh", "tanh is a Padé approximant, and ±1 from 3.8 on."};

inline ActivationForm form_of(Activation function, DType t, const Variant& variant) {
  const DType steps = variant.is(kStepwise) && bytes_of(t) == 2 ? t : DType::F32;
  return {function, variant.is(kFastTanh),  variant.is(kRationalTanh), variant.is(kPolynomialErf),
          steps,    variant.rounding(steps)};
}

}  // namespace kassay::activation
