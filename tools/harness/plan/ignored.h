// Cases that depend on something which a kernel does not take.
#pragma once

#include "kassay/harness/call/kernel.h"
#include "kassay/reference/op/problem.h"

namespace kassay {

// Throws Skipped if the problem has an optional input that the kernel does not take, or a parameter that it
// does not take and that is not at its default. `fixed` replaces defaults: the user says that the kernel has
// these values built in.
void decline_what_is_ignored(const Kernel& kernel, const Problem& problem, const Values& fixed);

}  // namespace kassay
