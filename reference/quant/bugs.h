// The known bugs of the quantisers.
#pragma once

#include <vector>

#include "kassay/reference/quant/taps.h"

namespace kassay::quant {

using Bugs = std::vector<KnownBug<Taps>>;

// Of every op with a scale for each group.
Bugs group_bugs();
// Of those whose codes may be fp8.
Bugs fp8_group_bugs();
Bugs static_bugs();

// Of the first halves.
Bugs gate_bugs();
Bugs normalising_bugs();

}  // namespace kassay::quant
