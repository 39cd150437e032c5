// The harness's Device, served by a kassay._devices.Device. Its methods take the GIL, from any thread.
#pragma once

#include "bindings.h"
#include "kassay/device/backend.h"

namespace kassay::python {

// A Python object that may be copied and dropped without the GIL.
using Shared = std::shared_ptr<nb::object>;
Shared share(nb::object object);

class PythonDevice final : public device::Device {
 public:
  explicit PythonDevice(const nb::object& device);

  [[nodiscard]] const device::DeviceInfo& info() const override { return info_; }
  std::size_t free_bytes() override;
  device::Memory allocate(std::size_t bytes) override;
  void upload(void* to, const void* from, std::size_t bytes) override;
  void download(void* to, const void* from, std::size_t bytes) override;
  std::unique_ptr<device::Stream> make_stream() override;
  void synchronize() override;
  Device& for_rank(int /*rank*/, int /*world*/) override { return *this; }

  // Both need the GIL. The allocation that holds an address and the offset into it; and that part alone.
  [[nodiscard]] std::pair<nb::object, std::size_t> locate(const void* address) const;
  [[nodiscard]] nb::object bytes_at(const void* address, std::size_t bytes) const;

 private:
  // By address. Python owns the memory, so a tensor that a kernel keeps stays valid.
  using Blocks = std::map<const std::byte*, nb::object>;

  Shared device_;
  device::DeviceInfo info_;
  std::shared_ptr<Blocks> blocks_ = std::make_shared<Blocks>();
};

}  // namespace kassay::python
