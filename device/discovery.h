// Finds devices. Back ends load at run time, so one program starts with CUDA, ROCm, both or neither.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "kassay/device/backend.h"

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

// "auto", an architecture, "cuda:N", "hip:N", "emu:gfx942", "emu:sm_90" or "cpu". Only "auto" falls back.
// Throws NoSuchDevice.
std::shared_ptr<Device> open_device(const std::string& name);

// The plugin that holds the built-in kernels for this device. Throws NoSuchDevice if it was not built.
std::filesystem::path builtin_kernels(const DeviceInfo& device);

}  // namespace kassay::device
