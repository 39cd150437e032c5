// The oracle of moe_route.
#pragma once

#include "kassay/reference/layer/router.h"

namespace kassay::layer {

// Given a kernel's ids, it expects those very ids if they are legal, and their weights. Given none, the
// centres are the best choice, and each interval spans what any legal choice, in any order, may have there.
Oracle make_routing_oracle(const Scene<RoutingTaps>& scene);

}  // namespace kassay::layer
