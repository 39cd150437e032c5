// What is being verified: a set of kernels on a device.
#pragma once

#include <memory>

#include "kassay/compare/report/report.h"
#include "kassay/device/backend.h"
#include "kassay/harness/call/kernel.h"

namespace kassay {

// What a process that does not hold the device needs to know of it.
struct TargetInfo {
  DeviceSummary device;
  bool gpu = false;
  std::string kernels;
  std::map<std::string, std::string> conventions;  // for each op that has a kernel, what that declares
  // By op, as kassay_kernel_flag bits: what its kernel declares, and the forms that it cannot do without.
  std::map<std::string, std::uint32_t> flags, needed_forms;
};

struct Target {
  std::shared_ptr<device::Device> device;
  KernelSet kernels;

  [[nodiscard]] TargetInfo info() const;
};

bool is_gpu(const device::DeviceInfo& device);
// Throws InputError, with the nearest name, unless `name` is well formed.
void check_device_name(const std::string& name);
// load_plugin, under the time limit of a kernel.
KernelSet load_users_plugin(const std::filesystem::path& plugin);
// With a plugin, "auto" is the first device of the plugin's platform; with none, the built-in kernels run.
// Throws InputError and device::NoSuchDevice.
Target open_target(const std::string& device_name, const std::filesystem::path& plugin = {});

}  // namespace kassay
