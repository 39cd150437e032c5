// What a LayerNorm takes from a row before it is normalised.
#pragma once

#include "kassay/reference/error/reductions.h"

namespace kassay {

// x - mean(x), for rows that a kernel is given. The mean errs in proportion to x and not to its spread, so
// a normalised value errs in proportion to |mean| / σ. mean_square of the result covers a second pass and
// Welford's updates, whose error has that term too (Chan, Golub and LeVeque, Algorithms for Computing the
// Sample Variance, 1983). It does not cover mean(x²) - mean(x)², whose error has its square.
//
// A row that is not finite gives NaN. One whose squares could overflow is unjudged.
Value centred(const Value& x, Depth depth);

}  // namespace kassay
