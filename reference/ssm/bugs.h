// The known bugs of each op of the family.
#pragma once

#include <vector>

#include "kassay/reference/ssm/taps.h"

namespace kassay::ssm {

using Bugs = std::vector<KnownBug<Taps>>;

Bugs scan_bugs();
Bugs cumsum_bugs();
Bugs chunk_state_bugs();
Bugs state_passing_bugs();
Bugs bmm_bugs();
Bugs chunk_scan_bugs();
Bugs update_bugs();

}  // namespace kassay::ssm
