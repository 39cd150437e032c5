// The known bugs of this family.
#pragma once

#include <vector>

#include "kassay/reference/layer/convolution.h"
#include "kassay/reference/layer/rope.h"
#include "kassay/reference/layer/router.h"

namespace kassay::layer {

std::vector<KnownBug<RopeTaps>> rope_bugs();
std::vector<KnownBug<ConvolutionTaps>> convolution_bugs();
std::vector<KnownBug<RoutingTaps>> routing_bugs();

}  // namespace kassay::layer
