// Values that the cases of several families draw on. For f32, f16 and bf16.
#pragma once

#include "kassay/reference/cases/random.h"

namespace kassay {

// The value of code i, wrapping round; 0 in place of NaN and the infinities.
double finite_code(DType dtype, Index i);
// The i-th code that is NaN or infinite, wrapping round. A NaN's payload is not kept.
double nonfinite_code(DType dtype, Index i);
// A power of two from the smallest subnormal to the largest binade.
double any_magnitude(DType dtype, Random random, Index i);
// NaN, an infinity, a zero, the largest value or the smallest subnormal, of either sign.
double special_value(DType dtype, Random random, Index i);

}  // namespace kassay
