#pragma once

#include "kassay/reference/error/activations.h"
#include "kassay/reference/op/known_bug.h"

namespace kassay::activation {

struct Taps {
  Tap<Activation> function;
  Tap<Value> codes;
};

// y = f(x); with a second half u, y = f(x)·u; with a scale too, that over the scale, clamped to ±qmax.
Oracle make_activation_oracle(Activation function, const Scene<Taps>& scene);

}  // namespace kassay::activation
