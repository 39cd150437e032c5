// The stand-in HIP runtime's errors. It is built against the toolchain's own HIP headers.
#pragma once

#pragma GCC visibility push(default)
#include <hip/hip_runtime_api.h>
#pragma GCC visibility pop

#include <atomic>
#include <functional>

#include "kassay/device/isa/trouble.h"

namespace kassay::isa {

// A call that HIP refuses.
struct Refusal {
  hipError_t code;
};

inline void require(bool condition, hipError_t code = hipErrorInvalidValue) {
  if (!condition) throw Refusal{code};
}

// Runs the body of a HIP function, and turns what it throws into the result and the thread's last error.
hipError_t serve(const std::function<void()>& body);

// Only the first is kept, until the harness takes it.
void record(const Trouble& trouble);
const std::atomic<bool>& is_troubled();

}  // namespace kassay::isa
