// One launch of a kernel.
#pragma once

#include "kassay/device/isa/machine/code_object.h"

namespace kassay::isa {

inline constexpr int kComputeUnits = 304;  // An MI300X's.
inline constexpr U32 kMostThreads = 1024;

using Size = std::array<U32, 3>;

struct Dispatch {
  std::shared_ptr<CodeObject> object;
  const Kernel* kernel;
  Size grid, block;
  U32 dynamic_shared_bytes;
  std::vector<std::byte> arguments;  // The hidden ones are filled in at the start.

  [[nodiscard]] U32 threads() const { return block[0] * block[1] * block[2]; }
  [[nodiscard]] int waves() const { return static_cast<int>((threads() + 63) / 64); }
};

// Returns early once `stop` is set. `seed` decides the order of a workgroup's waves. Throws Trouble.
void run_dispatch(const Dispatch& dispatch, U64 seed, const std::atomic<bool>& stop);

}  // namespace kassay::isa
