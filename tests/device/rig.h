// A device with a stream and a library of kernels, for calling them without the harness.
#pragma once

#include <doctest/doctest.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kassay/device/discovery.h"

namespace kassay::device {

struct Rig {
  enum class Kernels : std::uint8_t { kProbes, kBuiltIn };

  Rig(const DeviceInfo& info, Kernels kernels);

  // A copy on the device, as a one-dimensional tensor that lives as long as the rig.
  template <class T>
  kassay_tensor upload(const std::vector<T>& values) {
    memory.push_back(device->allocate(values.size() * sizeof(T)));
    device->upload(memory.back().get(), values.data(), values.size() * sizeof(T));
    return {
        .name = "", .data = memory.back().get(), .ndim = 1, .shape = {std::ssize(values)}, .strides = {1}};
  }

  // Waits for the stream first.
  template <class T>
  std::vector<T> download(const kassay_tensor& tensor) {
    stream->synchronize();
    std::vector<T> values(tensor.shape[0]);
    device->download(values.data(), tensor.data, values.size() * sizeof(T));
    return values;
  }

  // Plans and enqueues a kernel. Gives its message if it declines or fails, else nothing.
  std::string call(const std::string& op, const std::vector<kassay_tensor>& tensors,
                   const std::vector<kassay_parameter>& parameters = {}, Stream* on = nullptr) const;

  [[nodiscard]] bool is_amd() const { return device->info().architecture.starts_with("gfx"); }

  std::shared_ptr<Device> device;
  std::vector<Memory> memory;
  std::unique_ptr<Stream> stream;
  const kassay_plugin* plugin = nullptr;
};

// isa:gfx942 cannot share a process with the real HIP runtime, so it is tested alone, under KASSAY_TEST_ISA.
std::vector<DeviceInfo> devices_to_test();

// Each GPU and emulator that is here.
void on_each_device(const std::function<void(Rig&)>& test, Rig::Kernels kernels = Rig::Kernels::kProbes);
void on_each_emulator(const std::function<void(Rig&)>& test);

template <class Error, class Action>
void check_throws(Action action, const std::string& part) {
  std::string message = "(no error)";
  try {
    action();
  } catch (const Error& error) {
    message = error.what();
  }
  INFO(message, " should mention ", part);
  CHECK(message.find(part) != std::string::npos);
}

}  // namespace kassay::device
