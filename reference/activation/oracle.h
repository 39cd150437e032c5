#pragma once

#include "kassay/reference/activation/functions.h"
#include "kassay/reference/op/problem.h"

namespace kassay::activation {

// y = f(x); with a second half u, y = f(x)·u; with a scale too, that over the scale, clamped to ±qmax.
Oracle make_activation_oracle(Function function, const Problem& problem, const Variant& variant);

}  // namespace kassay::activation
