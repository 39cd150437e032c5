// The host memory that kernels may reach. A device address is a host address.
#pragma once

#include "kassay/device/backend.h"
#include "kassay/device/isa/machine/statement.h"

namespace kassay::isa {

// What a kernel gets for the hidden arguments behind printf, assert and malloc.
inline constexpr U64 kHostServices = U64{3} << 48;

// Zeroed pages that kernels may reach until the last owner goes. Throws device::OutOfMemory.
device::Memory map_for_kernels(std::size_t bytes);
bool is_mapped(const void* address, std::size_t bytes);

// One thread's view during one launch. It is never stale, as freeing waits for the kernels.
class AddressSpace {
 public:
  struct Region {
    U64 start = 0, size = 0;

    [[nodiscard]] bool holds(U64 address, U64 bytes) const {
      return address - start < size && bytes <= size - (address - start);
    }
  };

  explicit AddressSpace(std::span<std::byte> arguments)
      : known_{{reinterpret_cast<U64>(arguments.data()), arguments.size()}} {}

  std::byte* locate(U64 address, int bytes) {
    if (!last_.holds(address, bytes)) find(address, bytes);
    return reinterpret_cast<std::byte*>(address);
  }

 private:
  void find(U64 address, int bytes);

  Region last_;
  std::vector<Region> known_;
};

}  // namespace kassay::isa
