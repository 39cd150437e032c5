// A sum of a few Values, element by element, as over the taps of a convolution.
#pragma once

#include <vector>

#include "kassay/reference/error/value.h"

namespace kassay::layer {

// In fp32 and in any order. The terms have one extent, and there is at least one.
Value short_sum(const std::vector<Value>& terms);

}  // namespace kassay::layer
