// Preloaded, it gives emu:sm_90 the 99 KiB of shared memory that a block has on sm_86, sm_89 and sm_120. No
// other NVIDIA card from sm_80 on has less.
#include "kassay/device/emulator/runtime.h"

kassay::emu::Target kassay::emu::target(bool /*amd*/) {
  Target small = kSm90;
  small.shared_bytes = std::size_t{99} * 1024;
  return small;
}
