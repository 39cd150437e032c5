// The emulator as a back end: emu:gfx942 and emu:sm_90.
#include <chrono>
#include <cstring>

#include "kassay/device/emulator/grid.h"
#include "kassay/device/emulator/queue.h"
#include "kassay/device/host/memory.h"
#include "kassay/device/module.h"

namespace kassay::emu {
namespace {

class EmulatedStream final : public device::Stream {
 public:
  void* handle() override { return queue_.get(); }
  void make_current() override {}

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) queue_->push([=](std::uint64_t) { std::memcpy(to, from, bytes); });
  }

  void fill(void* to, std::uint32_t word, std::size_t bytes) override {
    queue_->push([=](std::uint64_t) { device::fill_words(to, word, bytes); });
  }

  void delay(int microseconds) override {
    queue_->push(
        [=](std::uint64_t) { std::this_thread::sleep_for(std::chrono::microseconds(microseconds)); });
  }

  void synchronize() override { queue_->synchronize(); }

  std::function<void()> capture(const std::function<void()>& enqueue) override {
    return [queue = queue_, tasks = queue_->record(enqueue)] {
      for (const Queue::Task& task : tasks) queue->push(task);
    };
  }

  double time(const std::function<void()>& enqueue) override {
    // Shared with the tasks, which outlive this call if `enqueue` throws.
    const auto elapsed = std::make_shared<std::uint64_t>();
    queue_->push([elapsed](std::uint64_t) { *elapsed = nanoseconds(); });
    enqueue();
    queue_->push([elapsed](std::uint64_t) { *elapsed = nanoseconds() - *elapsed; });
    synchronize();
    return static_cast<double>(*elapsed) * 1e-9;
  }

 private:
  std::shared_ptr<Queue> queue_ = Queue::make();
};

class EmulatedDevice final : public device::HostMemoryDevice {
 public:
  using HostMemoryDevice::HostMemoryDevice;

  device::Memory allocate(std::size_t bytes) override {
    const device::Memory pages = device::map_pages(bytes);
    // As on a GPU, freeing waits for the kernels that may still use the memory.
    return {pages.get(), [pages](std::byte* /*data*/) { Queue::wait_for_all(); }};
  }

  std::unique_ptr<device::Stream> make_stream() override { return std::make_unique<EmulatedStream>(); }
  void synchronize() override { Queue::synchronize_all(); }
};

std::vector<device::DeviceInfo> list_emulators() {
  return {{"emu:gfx942", "gfx942", "CPU emulator of gfx942", KASSAY_PLATFORM_EMU_GFX942, true},
          {"emu:sm_90", "sm_90", "CPU emulator of sm_90", KASSAY_PLATFORM_EMU_SM_90, true}};
}

std::shared_ptr<device::Device> open_emulator(int index) {
  return std::make_shared<EmulatedDevice>(list_emulators().at(index));
}

// What a null stream means. It is ordered with no other stream, like a GPU's beside non-blocking ones.
Queue& default_queue() {
  static const auto& queue = *new std::shared_ptr<Queue>(Queue::make());
  return *queue;
}

}  // namespace

Target target(bool amd) { return amd ? kGfx942 : kSm90; }

const char* launch(void* stream, const Launch& kernel) {
  if (const char* error = launch_error(kernel)) return error;
  const auto* bytes = static_cast<const std::byte*>(kernel.closure);
  Queue& queue = stream != nullptr ? *static_cast<Queue*>(stream) : default_queue();
  queue.push([kernel, closure = std::vector(bytes, bytes + kernel.closure_bytes)](std::uint64_t seed) {
    Launch saved = kernel;
    saved.closure = closure.data();
    run_grid(saved, seed);
  });
  return nullptr;
}

}  // namespace kassay::emu

const kassay::device::BackendModule* kassay_get_backend() {
  static constexpr kassay::device::BackendModule kModule{kassay::emu::list_emulators,
                                                         kassay::emu::open_emulator};
  return &kModule;
}
