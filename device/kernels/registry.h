// Lets each kernel file add itself to its plugin, so that a new op edits no list.
#pragma once

#include "kassay/device/plugin.h"

namespace kassay::kernels {

// At namespace scope: const Registration kSilu({.op = "silu", .run = run_silu});
struct Registration {
  explicit Registration(const kassay_kernel& kernel) noexcept;
};

}  // namespace kassay::kernels
