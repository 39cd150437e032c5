#include "device.h"

#include <exception>

namespace kassay::python {
namespace {

// Runs `work` with the GIL. Ctrl-C passes through; other Python errors become the device's.
template <class Work>
auto in_python(const Work& work) {
  const nb::gil_scoped_acquire held;
  try {
    return work();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw Raised(error);
    const std::string text = nb::str(error.value()).c_str();
    const std::string first_line = text.substr(0, text.find('\n'));
    if (error.matches(PyExc_MemoryError)) throw device::OutOfMemory(first_line);
    throw device::DeviceError(first_line);
  }
}

nb::object borrowed_bytes(const void* data, std::size_t bytes) {
  return nb::cast(nb::ndarray<nb::numpy, std::uint8_t>(const_cast<void*>(data), {bytes}),
                  nb::rv_policy::reference);
}

class PythonStream final : public device::Stream {
 public:
  PythonStream(const PythonDevice& device, const nb::object& stream)
      : device_(device),
        stream_(share(stream)),
        handle_(PyLong_AsVoidPtr(nb::object(stream.attr("handle")).ptr())) {}

  void* handle() override { return handle_; }
  // The stream is made current around each use, so that the caller's own is left as it was.
  void make_current() override {}

  void copy(void* to, const void* from, std::size_t bytes) override {
    in_python([&] { stream_->attr("copy")(device_.bytes_at(to, bytes), device_.bytes_at(from, bytes)); });
  }
  void fill(void* to, std::uint32_t word, std::size_t bytes) override {
    in_python([&] { stream_->attr("fill")(device_.bytes_at(to, bytes), static_cast<std::int32_t>(word)); });
  }
  void delay(int microseconds) override {
    in_python([&] { stream_->attr("delay")(microseconds); });
  }
  void synchronize() override {
    in_python([&] { stream_->attr("synchronize")(); });
  }

  std::function<void()> capture(const std::function<void()>& enqueue) override {
    if (handle_ == nullptr) return enqueue;  // Host code cannot be recorded, so a replay calls it again.
    in_python([&] { stream_->attr("begin_capture")(); });
    try {
      enqueue();
    } catch (...) {
      in_python([&] { stream_->attr("abandon_capture")(); });
      throw;
    }
    const Shared replay = in_python([&] { return share(stream_->attr("end_capture")()); });
    return [replay] { in_python([&] { (*replay)(); }); };
  }

  double time(const std::function<void()>& enqueue) override {
    in_python([&] { stream_->attr("start_clock")(); });
    enqueue();
    return in_python([&] { return nb::cast<double>(stream_->attr("stop_clock")()); });
  }

 private:
  const PythonDevice& device_;
  Shared stream_;
  void* handle_;
};

kassay_platform platform_of(const std::string& name) {
  if (name.starts_with("cuda:")) return KASSAY_PLATFORM_CUDA;
  return name.starts_with("hip:") ? KASSAY_PLATFORM_HIP : KASSAY_PLATFORM_HOST;
}

}  // namespace

Shared share(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* owned) {
            const nb::gil_scoped_acquire held;
            delete owned;
          }};
}

PythonDevice::PythonDevice(const nb::object& device) : device_(share(device)) {
  const auto text = [&](const char* name) { return nb::cast<std::string>(device.attr(name)); };
  info_ = {text("name"), text("architecture"), text("model"), platform_of(text("name"))};
}

std::size_t PythonDevice::free_bytes() {
  return in_python([&] { return nb::cast<std::size_t>(device_->attr("free_bytes")()); });
}

device::Memory PythonDevice::allocate(std::size_t bytes) {
  return in_python([&] {
    const nb::object allocated = device_->attr("allocate")(bytes);
    auto* address = static_cast<std::byte*>(PyLong_AsVoidPtr(nb::object(allocated[1]).ptr()));
    (*blocks_)[address] = allocated[0];
    return device::Memory(address, [blocks = blocks_](std::byte* freed) {
      const nb::gil_scoped_acquire held;
      // Dropping a block may let another thread in, so it leaves the map first.
      const auto block = blocks->extract(freed);
    });
  });
}

void PythonDevice::upload(void* to, const void* from, std::size_t bytes) {
  in_python([&] { device_->attr("upload")(bytes_at(to, bytes), borrowed_bytes(from, bytes)); });
}

void PythonDevice::download(void* to, const void* from, std::size_t bytes) {
  in_python([&] { device_->attr("download")(borrowed_bytes(to, bytes), bytes_at(from, bytes)); });
}

std::unique_ptr<device::Stream> PythonDevice::make_stream() {
  return in_python([&] { return std::make_unique<PythonStream>(*this, device_->attr("make_stream")()); });
}

void PythonDevice::synchronize() {
  in_python([&] { device_->attr("synchronize")(); });
}

std::pair<nb::object, std::size_t> PythonDevice::locate(const void* address) const {
  const auto* byte = static_cast<const std::byte*>(address);
  const auto& [start, block] = *std::prev(blocks_->upper_bound(byte));
  return {block, byte - start};
}

nb::object PythonDevice::bytes_at(const void* address, std::size_t bytes) const {
  const auto [block, offset] = locate(address);
  return block[nb::slice(static_cast<Py_ssize_t>(offset), static_cast<Py_ssize_t>(offset + bytes))];
}

}  // namespace kassay::python
