// Host memory as device memory, for "cpu" and the emulator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "kassay/device/backend.h"

namespace kassay::device {

// Zeroed pages between two inaccessible ones. They cost nothing until touched. Throws OutOfMemory.
Memory map_pages(std::size_t bytes);

void fill_words(void* to, std::uint32_t word, std::size_t bytes);

std::size_t available_host_bytes();

class HostMemoryDevice : public Device {
 public:
  explicit HostMemoryDevice(DeviceInfo info) : info_(std::move(info)) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] std::size_t free_bytes() override { return available_host_bytes(); }
  Memory allocate(std::size_t bytes) override { return map_pages(bytes); }
  void upload(void* to, const void* from, std::size_t bytes) override;
  void download(void* to, const void* from, std::size_t bytes) override { upload(to, from, bytes); }
  Device& for_rank(int /*rank*/, int /*world*/) override { return *this; }

 private:
  DeviceInfo info_;
};

}  // namespace kassay::device
