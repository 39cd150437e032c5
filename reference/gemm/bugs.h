#pragma once

#include <vector>

#include "kassay/reference/gemm/oracle.h"

namespace kassay::gemm {

// Those that the op's tensors allow.
std::vector<KnownBug<Taps>> known_bugs(const Op& op);

}  // namespace kassay::gemm
