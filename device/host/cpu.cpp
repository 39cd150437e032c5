#include "kassay/device/host/cpu.h"

#include <chrono>
#include <cstring>
#include <thread>

#include "kassay/device/host/memory.h"

namespace kassay::device {
namespace {

// Everything is done by the time that it is enqueued.
class CpuStream final : public Stream {
 public:
  void* handle() override { return nullptr; }
  void make_current() override {}

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  void fill(void* to, std::uint32_t word, std::size_t bytes) override { fill_words(to, word, bytes); }
  void delay(int microseconds) override {
    std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
  }
  void synchronize() override {}

  // Host code cannot be recorded, so a replay calls it again.
  std::function<void()> capture(const std::function<void()>& enqueue) override { return enqueue; }

  double time(const std::function<void()>& enqueue) override {
    const auto start = std::chrono::steady_clock::now();
    enqueue();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
};

class CpuDevice final : public HostMemoryDevice {
 public:
  using HostMemoryDevice::HostMemoryDevice;

  std::unique_ptr<Stream> make_stream() override { return std::make_unique<CpuStream>(); }
  void synchronize() override {}
};

std::vector<DeviceInfo> list_cpu() {
  return {{"cpu", "host", "host processor", KASSAY_PLATFORM_HOST, false}};
}

std::shared_ptr<Device> open_cpu(int index) { return std::make_shared<CpuDevice>(list_cpu().at(index)); }

}  // namespace

const BackendModule& cpu_backend() {
  static constexpr BackendModule kModule{list_cpu, open_cpu};
  return kModule;
}

}  // namespace kassay::device
