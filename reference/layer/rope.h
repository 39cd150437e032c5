// The oracle of rope.
#pragma once

#include "kassay/reference/error/value.h"
#include "kassay/reference/op/known_bug.h"

namespace kassay::layer {

struct RopeTaps {
  // A pair's first element, as the second one's sum reads it. It comes with the first one's result.
  Tap<Value, const Value&> partner;
};

Oracle make_rope_oracle(const Scene<RopeTaps>& scene);

}  // namespace kassay::layer
