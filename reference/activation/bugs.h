// The known bugs of the activations.
#pragma once

#include <string>
#include <vector>

#include "kassay/reference/activation/clamped.h"
#include "kassay/reference/activation/oracle.h"

namespace kassay::activation {

using Bugs = std::vector<KnownBug<Taps>>;

// That `used` stands in for the op's own function, which is called `declared`.
KnownBug<Taps> other_function(Activation used, const std::string& name, const std::string& declared);
Bugs gating_bugs();
Bugs scaling_bugs();
std::vector<KnownBug<ClampedTaps>> clamping_bugs();

}  // namespace kassay::activation
