// A router's scores, where the general rules say too little or too much.
#pragma once

#include "kassay/reference/error/value.h"

namespace kassay::layer {

// The softmax of each row, without the error of its denominator. All of a row share that, so it changes
// neither their order nor their ratios.
Value softmax_ratios(const Value& x);

// A sigmoid that may also be (1 + tanh(x/2)) / 2, which has no relative accuracy for a negative x.
// `approximate`: the tanh is tanh.approx.
Value sigmoid_by_tanh(const Value& x, bool approximate);

}  // namespace kassay::layer
