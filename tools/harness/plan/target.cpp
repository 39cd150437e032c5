#include "kassay/harness/plan/target.h"

#include <fmt/core.h>

#include "kassay/device/discovery.h"
#include "kassay/harness/plan/kernel_forms.h"
#include "kassay/harness/process/activity.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

std::string first_device_of(kassay_platform platform) {
  switch (platform) {
    case KASSAY_PLATFORM_HOST:
      return "cpu";
    case KASSAY_PLATFORM_CUDA:
      return "cuda:0";
    case KASSAY_PLATFORM_HIP:
      return "hip:0";
    case KASSAY_PLATFORM_EMU_GFX942:
      return "emu:gfx942";
    case KASSAY_PLATFORM_EMU_SM_90:
      return "emu:sm_90";
  }
  throw InputError("the plugin declares an unknown platform");
}

}  // namespace

bool is_gpu(const device::DeviceInfo& device) {
  return !device.emulated && device.platform != KASSAY_PLATFORM_HOST;
}

TargetInfo Target::info() const {
  const device::DeviceInfo& found = device->info();
  TargetInfo target{
      {found.name, found.architecture, found.model, found.emulated}, is_gpu(found), kernels.name};
  for (const auto& [op, kernel] : kernels.by_op) {
    target.conventions[op] = kernel.convention;
    target.flags[op] = kernel.flags;
    target.needed_forms[op] = needed_forms(find_op(op), kernel);
  }
  return target;
}

void check_device_name(const std::string& name) {
  if (!device::is_device_name(name)) throw_unknown("device", name, device::example_device_names());
}

KernelSet load_users_plugin(const std::filesystem::path& plugin) {
  enter(Stage::Loading);
  KernelSet kernels = load_plugin(plugin);
  enter(Stage::Opening);
  return kernels;
}

Target open_target(const std::string& device_name, const std::filesystem::path& plugin) {
  check_device_name(device_name);
  if (plugin.empty()) {
    auto device = device::open_device(device_name);
    return {device, load_plugin(device::builtin_kernels(device->info()))};
  }
  device::prepare_runtime(device_name);
  KernelSet kernels = load_users_plugin(plugin);
  const std::string natural = first_device_of(kernels.platform);
  auto device = device::open_device(device_name == "auto" ? natural : device_name);
  if (device->info().platform != kernels.platform) {
    throw InputError(
        fmt::format("plugin {} was built for --device {}, not {}", plugin.string(), natural, device_name));
  }
  return {device, std::move(kernels)};
}

}  // namespace kassay
