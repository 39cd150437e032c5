#include "kassay/device/host/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <limits>
#include <string>

namespace kassay::device {

Memory map_pages(std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (bytes + page - 1) / page * page;
  const std::size_t total = usable + 2 * page;
  void* mapping = total < bytes
                      ? MAP_FAILED
                      : mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping != MAP_FAILED) {
    Memory memory(static_cast<std::byte*>(mapping) + page,
                  [=](std::byte* /*data*/) { munmap(mapping, total); });
    if (mprotect(memory.get(), usable, PROT_READ | PROT_WRITE) == 0) return memory;
  }
  throw OutOfMemory("cannot map " + std::to_string(bytes) + " bytes of host memory");
}

void fill_words(void* to, std::uint32_t word, std::size_t bytes) {
  std::fill_n(static_cast<std::uint32_t*>(to), bytes / sizeof(word), word);
}

std::size_t available_host_bytes() {
  // Unlike sysconf's free pages, this counts the page cache that the system would give up.
  std::ifstream file("/proc/meminfo");
  std::string key;
  std::size_t kibibytes = 0;
  while (file >> key >> kibibytes) {
    if (key == "MemAvailable:") return kibibytes * 1024;
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  throw DeviceError("cannot read MemAvailable from /proc/meminfo");
}

void HostMemoryDevice::upload(void* to, const void* from, std::size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

}  // namespace kassay::device
