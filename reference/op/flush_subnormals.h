// The allowance that every op with a 16-bit matrix product has.
#pragma once

#include "kassay/reference/op/behaviour.h"

namespace kassay {

// MIOpen's manual, "MI200 matrix fused multiply-add (MFMA) behavior specifics".
inline const Behaviour kFlushSubnormals{
    "flush-subnormals",
    "A matrix product may read f16 subnormals as zero. On by default on gfx90a, whose matrix unit does."};

}  // namespace kassay
