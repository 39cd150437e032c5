#include "rig.h"

#include <dlfcn.h>

#include <array>
#include <span>

namespace kassay::device {

Rig::Rig(const DeviceInfo& info, Kernels kernels)
    : device(open_device(info.name)), stream(device->make_stream()) {
  std::string path = builtin_kernels(info);
  if (kernels == Kernels::kProbes) {
    const std::string built_in = "kassay/libkassay_kernels";
    path.replace(path.rfind(built_in), built_in.size(), "kassay-tests/libdevice_probes");
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(dlerror());
  plugin = reinterpret_cast<decltype(&kassay_get_plugin)>(dlsym(library, "kassay_get_plugin"))();
  REQUIRE(plugin->platform == info.platform);
}

std::string Rig::call(const std::string& op, const std::vector<kassay_tensor>& tensors,
                      const std::vector<kassay_parameter>& parameters, Stream* on) const {
  std::array<char, 200> message{};
  const kassay_call call{.op = op.c_str(),
                         .tensors = tensors.data(),
                         .input_count = static_cast<int>(tensors.size()),
                         .parameters = parameters.data(),
                         .parameter_count = static_cast<int>(parameters.size()),
                         .stream = (on != nullptr ? on : stream.get())->handle(),
                         .world = 1,
                         .message = message.data(),
                         .message_capacity = message.size()};
  for (const kassay_kernel& kernel : std::span(plugin->kernels, plugin->kernel_count)) {
    if (op != kernel.op) continue;
    kassay_plan plan{};
    if (kernel.plan == nullptr || kernel.plan(&call, &plan) == KASSAY_OK) kernel.run(&call);
    return message.data();
  }
  throw std::runtime_error("no kernel " + op);
}

std::vector<DeviceInfo> devices_to_test() {
  const bool alone = std::getenv("KASSAY_TEST_ISA") != nullptr;
  if (alone) prepare_runtime("isa:gfx942");
  std::vector<DeviceInfo> devices = list_devices();
  std::erase_if(devices, [&](const DeviceInfo& info) { return (info.name == "isa:gfx942") != alone; });
  return devices;
}

void on_each_device(const std::function<void(Rig&)>& test, Rig::Kernels kernels) {
  for (const DeviceInfo& info : devices_to_test()) {
    if (info.platform == KASSAY_PLATFORM_HOST) continue;
    CAPTURE(info.name);
    Rig rig(info, kernels);
    test(rig);
  }
}

void on_each_emulator(const std::function<void(Rig&)>& test) {
  on_each_device([&](Rig& rig) {
    if (rig.device->info().name.starts_with("emu:")) test(rig);
  });
}

}  // namespace kassay::device
