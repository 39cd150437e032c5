// The shared memory of the blocks that the calling thread runs for one launch.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kassay/device/emulator/runtime.h"

namespace kassay::emu {

class SharedMemory {
 public:
  explicit SharedMemory(const Launch& kernel);

  // Before each block.
  void poison();
  // After a block: throws DeviceError if it wrote outside its dynamic memory.
  void check_bounds() const;
  // After a block: throws DeviceError if its static and dynamic memory cannot both fit on the target.
  void check_size() const;

 private:
  const Launch& kernel_;
  std::span<std::byte> static_;
  std::vector<std::byte> dynamic_;  // With a guard zone at each end.
};

}  // namespace kassay::emu
