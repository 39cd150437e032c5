// Finds devices. Back ends load at run time, so one program starts with CUDA, ROCm, both or neither.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "kassay/device/backend.h"
#include "kassay/device/isa/trouble.h"

namespace kassay::device {

// Where the back ends and the built-in kernels are: ../lib/kassay from the running program, unless set.
std::filesystem::path module_directory();
void set_module_directory(const std::filesystem::path& directory);

// Every device that can be opened here: GPUs, then emulators, then "cpu".
std::vector<DeviceInfo> list_devices();

// Whether `name` has the form of a device name, present or not. Loads no back end.
bool is_device_name(const std::string& name);
// Well-formed names, for suggesting the nearest to a mistyped one.
std::vector<std::string> example_device_names();

// "auto", an architecture, "cuda:N", "hip:N", "emu:gfx942", "emu:sm_90", "isa:gfx942" or "cpu". Only "auto"
// falls back. Throws NoSuchDevice.
std::shared_ptr<Device> open_device(const std::string& name);

// Call it before loading a plugin for that device. "isa:gfx942" takes the place of AMD's HIP runtime, so a
// process cannot have both. Throws NoSuchDevice.
void prepare_runtime(const std::string& name);
// What has stopped isa:gfx942 since the last call, after which it runs kernels again.
std::optional<isa::Trouble> take_isa_trouble();

// The plugin that holds the built-in kernels for this device. Throws NoSuchDevice if it was not built.
std::filesystem::path builtin_kernels(const DeviceInfo& device);

}  // namespace kassay::device
