// How discovery puts isa:gfx942's runtime under the HIP back end. It needs neither HIP nor LLVM.
#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <utility>

#include "kassay/device/backend.h"
#include "kassay/device/isa/trouble.h"

namespace kassay::isa {

inline constexpr const char* kDeviceName = "isa:gfx942";
inline constexpr const char* kRuntimeFile = "libkassay_isa.so";

inline device::DeviceInfo device_info() {
  return {kDeviceName, "gfx942", "CPU emulator of gfx942 machine code", KASSAY_PLATFORM_HIP, true};
}

// Null until the stand-in is loaded.
inline decltype(&kassay_isa_take_trouble) trouble_source = nullptr;

// Loads an empty library under each name that HIP's runtime has had. What needs that name then gets it, and
// with it the stand-in, to which it links. Gives what went wrong, if anything.
inline std::string load_stand_in(const std::filesystem::path& modules) {
  if (trouble_source != nullptr) return "";
  void* library = nullptr;
  for (const std::string version : {"5", "6", "7"}) {
    if (dlopen(("libamdhip64.so." + version).c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr)
      return "this process has loaded AMD's HIP runtime, whose place it would take";
    library = dlopen((modules / ("libkassay_isa_hip" + version + ".so")).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) return std::string("it failed to load (") + dlerror() + ")";
  }
  trouble_source = reinterpret_cast<decltype(trouble_source)>(dlsym(library, "kassay_isa_take_trouble"));
  return "";
}

// The HIP back end's device, under the name that says what it is.
class RenamedDevice final : public device::Device {
 public:
  explicit RenamedDevice(std::shared_ptr<Device> hip) : hip_(std::move(hip)) {}

  [[nodiscard]] const device::DeviceInfo& info() const override { return info_; }
  std::size_t free_bytes() override { return hip_->free_bytes(); }
  device::Memory allocate(std::size_t bytes) override { return hip_->allocate(bytes); }
  device::Memory allocate_for_peers(std::size_t bytes) override { return hip_->allocate_for_peers(bytes); }
  void upload(void* to, const void* from, std::size_t bytes) override { hip_->upload(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) override { hip_->download(to, from, bytes); }
  std::unique_ptr<device::Stream> make_stream() override { return hip_->make_stream(); }
  void synchronize() override { hip_->synchronize(); }
  Device& for_rank(int /*rank*/, int /*world*/) override { return *this; }

 private:
  std::shared_ptr<Device> hip_;
  device::DeviceInfo info_ = device_info();
};

}  // namespace kassay::isa
