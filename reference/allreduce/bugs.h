// The known bugs of the sum over ranks, and of the ops that fuse a norm into it.
#pragma once

#include "kassay/reference/allreduce/oracle.h"
#include "kassay/reference/norm/bugs.h"

namespace kassay::allreduce {

std::vector<KnownBug<Taps>> sum_bugs();
norm::Bugs fused_bugs(bool quantises);

}  // namespace kassay::allreduce
