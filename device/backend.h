// What the harness needs of a device: memory, streams, graphs and a clock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "kassay/device/plugin.h"

namespace kassay::device {

// A launch or the work behind it failed. The device may be unusable afterwards.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// An allocation did not fit. The device is still usable.
struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The asked-for device is not here. The message says why, and what is.
struct NoSuchDevice : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct DeviceInfo {
  std::string name;          // "cuda:0", "hip:1", "emu:gfx942", "cpu"
  std::string architecture;  // "sm_90", "gfx942", "host"
  std::string model;         // "NVIDIA H100 80GB HBM3"
  kassay_platform platform = KASSAY_PLATFORM_HOST;
  bool emulated = false;
};

// Freed when the last owner goes. Aligned to 256 bytes.
using Memory = std::shared_ptr<std::byte>;

// Work on one stream runs in order; different streams run concurrently. One thread uses a stream at a time.
class Stream {
 public:
  virtual ~Stream() = default;

  // What a kernel receives as kassay_call::stream.
  [[nodiscard]] virtual void* handle() = 0;
  // Makes this stream's device the calling thread's current one.
  virtual void make_current() = 0;

  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  // `to` and `bytes` are multiples of 4.
  virtual void fill(void* to, std::uint32_t word, std::size_t bytes) = 0;
  virtual void delay(int microseconds) = 0;
  // Waits for this stream alone, and throws DeviceError for a failed launch or a fault.
  virtual void synchronize() = 0;

  // Records what `enqueue` puts on this stream without running it. Calling the result enqueues a replay.
  virtual std::function<void()> capture(const std::function<void()>& enqueue) = 0;
  // Seconds that the device spent on what `enqueue` puts on this stream, by device events.
  virtual double time(const std::function<void()>& enqueue) = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  [[nodiscard]] virtual std::size_t free_bytes() = 0;
  // On the host and the emulator, pages that are never touched cost nothing.
  virtual Memory allocate(std::size_t bytes) = 0;
  // For kassay_call::peers: memory that other devices' kernels read and write while this one's run.
  virtual Memory allocate_for_peers(std::size_t bytes) { return allocate(bytes); }

  // Both are complete on return, and wait for no stream.
  virtual void upload(void* to, const void* from, std::size_t bytes) = 0;
  virtual void download(void* to, const void* from, std::size_t bytes) = 0;

  virtual std::unique_ptr<Stream> make_stream() = 0;
  // Waits for every stream, those that a kernel made for itself included.
  virtual void synchronize() = 0;

  // The device of one rank of a collective: one each, with peer access enabled, where there are enough;
  // else this one. It lives as long as this one does.
  virtual Device& for_rank(int rank, int world) = 0;
};

}  // namespace kassay::device
