// Runs a launch: checks it against the target's limits, and spreads its blocks over threads.
#pragma once

#include <cstdint>

#include "kassay/device/emulator/runtime.h"

namespace kassay::emu {

// Why the target would refuse the launch, or null.
const char* launch_error(const Launch& kernel);

// Returns when every block has run. Blocks start in ascending order, so a block may wait for an earlier one,
// or for the same block of another stream. Throws DeviceError.
void run_grid(const Launch& kernel, std::uint64_t seed);

}  // namespace kassay::emu
