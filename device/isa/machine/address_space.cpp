#include "kassay/device/isa/machine/address_space.h"

#include "kassay/device/host/memory.h"
#include "kassay/device/isa/machine/program.h"

namespace kassay::isa {
namespace {

using Region = AddressSpace::Region;

struct Regions {
  std::mutex mutex;
  std::map<U64, U64> sizes;
};

// Never destroyed: memory may be freed while the program exits.
Regions& regions() {
  static Regions& instance = *new Regions;
  return instance;
}

Region region_before(U64 address) {
  const std::lock_guard lock(regions().mutex);
  auto found = regions().sizes.upper_bound(address);
  if (found == regions().sizes.begin()) return {};
  --found;
  return {found->first, found->second};
}

}  // namespace

device::Memory map_for_kernels(std::size_t bytes) {
  constexpr U64 kPage = 4096;  // The chip protects no smaller piece.
  const device::Memory pages = device::map_pages(bytes);
  const auto start = reinterpret_cast<U64>(pages.get());
  const std::lock_guard lock(regions().mutex);
  regions().sizes[start] = (bytes + kPage - 1) / kPage * kPage;
  return {pages.get(), [pages, start](std::byte* /*data*/) {
            const std::lock_guard relock(regions().mutex);
            regions().sizes.erase(start);
          }};
}

bool is_mapped(const void* address, std::size_t bytes) {
  const auto start = reinterpret_cast<U64>(address);
  return region_before(start).holds(start, bytes);
}

void AddressSpace::find(U64 address, int bytes) {
  for (const Region& region : known_) {
    if (!region.holds(address, bytes)) continue;
    last_ = region;
    return;
  }
  if (address >> 16 == kHostServices >> 16)
    lack("the host's services: printf, assert and malloc in a kernel");
  const Region found = region_before(address);
  if (!found.holds(address, bytes)) {
    fault("a wild access: the " + std::to_string(bytes) + " bytes at its address are in no allocation" +
          (address < 1 << 20 ? " (" + hex(address) + ")" : ""));
  }
  last_ = known_.emplace_back(found);
}

}  // namespace kassay::isa
