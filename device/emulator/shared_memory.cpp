#include "kassay/device/emulator/shared_memory.h"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "kassay/device/backend.h"

namespace kassay::emu {

__thread void* dynamic_shared_memory;

namespace {

constexpr std::size_t kGuardBytes = 1024;
// Not the poison, so that copying poison past the end shows too. As a float it is NaN in every format.
constexpr std::uint16_t kGuardWord = 0x7FFF;

// `__shared__` variables are thread_local, so they lie in their library's thread-local segment. Nothing else
// of that library runs on the emulator's threads. The main program's segment is left alone: it may hold
// the state of a statically linked runtime.
std::span<std::byte> thread_local_segment(const void* anchor) {
  struct Search {
    const std::byte* anchor;
    std::span<std::byte> found;
  } search{static_cast<const std::byte*>(anchor), {}};
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* state) {
        auto& [wanted, found] = *static_cast<Search*>(state);
        auto* begin = static_cast<std::byte*>(library->dlpi_tls_data);
        if (begin == nullptr || library->dlpi_name[0] == '\0') return 0;
        for (const auto& header : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
          if (header.p_type == PT_TLS && wanted >= begin && wanted < begin + header.p_memsz) {
            found = {begin, header.p_memsz};
          }
        }
        return found.empty() ? 0 : 1;
      },
      &search);
  return search.found;
}

const std::vector<std::uint16_t>& guard_zone() {
  static const std::vector<std::uint16_t> zone(kGuardBytes / sizeof(kGuardWord), kGuardWord);
  return zone;
}

}  // namespace

SharedMemory::SharedMemory(const Launch& kernel)
    : kernel_(kernel),
      static_(thread_local_segment(kernel.static_shared_anchor())),
      dynamic_(kernel.shared_bytes + 2 * kGuardBytes) {
  std::memcpy(dynamic_.data(), guard_zone().data(), kGuardBytes);
  std::memcpy(&dynamic_[kGuardBytes + kernel.shared_bytes], guard_zone().data(), kGuardBytes);
  dynamic_shared_memory = &dynamic_[kGuardBytes];
}

void SharedMemory::poison() {
  if (!static_.empty()) std::memset(static_.data(), kPoisonByte, static_.size());
  std::memset(&dynamic_[kGuardBytes], kPoisonByte, kernel_.shared_bytes);
}

void SharedMemory::check_bounds() const {
  if (std::memcmp(dynamic_.data(), guard_zone().data(), kGuardBytes) != 0 ||
      std::memcmp(&dynamic_[kGuardBytes + kernel_.shared_bytes], guard_zone().data(), kGuardBytes) != 0) {
    throw device::DeviceError("emulator: a block wrote outside its " + std::to_string(kernel_.shared_bytes) +
                              " bytes of dynamic shared memory");
  }
}

void SharedMemory::check_size() const {
  const std::size_t room = kernel_.target.shared_bytes - kernel_.shared_bytes;
  if (static_.size() <= room) return;
  // The segment holds every kernel's variables; this kernel's are at least the bytes that it wrote.
  const std::size_t written =
      static_.size() - std::count(static_.begin(), static_.end(), std::byte{kPoisonByte});
  if (written > room) {
    throw device::DeviceError(
        "emulator: a block uses at least " + std::to_string(written + kernel_.shared_bytes) +
        " bytes of shared memory, and the target has " + std::to_string(kernel_.target.shared_bytes));
  }
}

}  // namespace kassay::emu
