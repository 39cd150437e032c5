// What a kernel built for the emulator calls. Light on purpose: every kernel file includes it.
#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)

namespace kassay::emu {

struct Index {
  unsigned x, y, z;
};

struct Size {
  // NOLINTNEXTLINE(google-explicit-constructor): this is dim3.
  constexpr Size(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
      : x(width), y(height), z(depth) {}
  unsigned x, y, z;
};

struct Target {
  int wave_size;
  std::size_t shared_bytes;
  unsigned max_block_z;
  std::uint64_t max_threads_x;  // Of the whole grid.
};

inline constexpr Target kGfx942{64, std::size_t{64} * 1024, 1024, UINT32_MAX};
inline constexpr Target kSm90{32, std::size_t{227} * 1024, 64, UINT64_MAX};
// One of those two. Launchers ask at run time, as they do on a card.
Target target(bool amd);

struct Launch {
  Target target;
  Size grid;
  Size block;
  std::size_t shared_bytes;
  void (*run_lane)(const void* closure);
  const void* closure;  // The kernel and its arguments; copied.
  std::size_t closure_bytes;
  // An address among the calling thread's `__shared__` variables of the kernel's library.
  const void* (*static_shared_anchor)();
};

// Enqueues the kernel and returns null, or returns why the target would refuse it.
const char* launch(void* stream, const Launch& kernel);

// The running lane. Initial-exec, because kernels read these in their inner loops.
extern __thread Index threadIdx __attribute__((tls_model("initial-exec")));
extern __thread Index blockIdx __attribute__((tls_model("initial-exec")));
extern __thread Size blockDim __attribute__((tls_model("initial-exec")));
extern __thread Size gridDim __attribute__((tls_model("initial-exec")));
extern __thread int lane_in_wave __attribute__((tls_model("initial-exec")));
extern __thread void* dynamic_shared_memory __attribute__((tls_model("initial-exec")));

void meet_block(const char* file, int line);

// Waits for the rest of the wave; then `step` runs once, on every lane's `operands`.
using WaveStep = void (*)(void* const* operands, int lane_count);
void meet_wave(void* operands, WaveStep step);

// cp.async, as late as it may land: the 16 bytes at `shared` are poison until the lane waits for them.
void start_copy(void* shared, const void* bytes);
void commit_copies();
void wait_copies(int pending_groups);

// Lets the other lanes, and then other threads, run.
void pause_lane();

// End the launch. The stream reports the error when it is synchronised.
[[noreturn]] void fault(const char* what);
[[noreturn]] void fault_misaligned(const void* address, std::size_t bytes);

std::uint64_t nanoseconds();

using Tile = float[16][16];
// c += a·b, each element summed in f64 and rounded once.
void multiply_add(const Tile& a, const Tile& b, Tile& c);

// Memory that nobody wrote holds this byte: NaN in f32, f16, bf16 and OCP fp8, and -1 as an integer.
inline constexpr int kPoisonByte = 0xFF;

template <class T>
T poison() {
  T value;
  __builtin_memset(&value, kPoisonByte, sizeof(T));
  return value;
}

}  // namespace kassay::emu

#pragma GCC visibility pop
