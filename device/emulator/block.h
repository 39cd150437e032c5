// Runs one block at a time on the calling thread, with a fiber for each lane.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "kassay/device/emulator/async_copies.h"
#include "kassay/device/emulator/fiber.h"
#include "kassay/device/emulator/runtime.h"

namespace kassay::emu {

inline constexpr int kMaxBlockThreads = 1024;

// A wave runs until each of its lanes has ended, paused or reached a barrier; then the next wave does.
// That is as far from lockstep as a chip may go, so a missing barrier reads stale or poisoned memory.
class BlockRunner {
 public:
  // `kernel` must outlive the calls of run().
  void prepare(const Launch& kernel);
  // `seed` orders the waves and lanes. Throws DeviceError.
  void run(Index block, std::uint64_t seed);

  // For the running lane.
  void meet_block(const char* file, int line);
  void meet_wave(void* operands, WaveStep step);
  void pause();
  AsyncCopies& copies() { return lane_->copies; }
  [[noreturn]] void fault(const char* what);

 private:
  struct Lane {
    Index thread{};
    int in_wave = 0;
    Fiber* fiber = nullptr;  // Null until it starts.
    AsyncCopies copies;
  };

  struct Wave {
    int first = 0;
    int size = 0;
    std::uint64_t all = 0;  // Bit i is lane first + i.
    std::uint64_t ready = 0;
    std::uint64_t paused = 0;
    int met = 0;  // Lanes that wait in meet_wave.
    WaveStep step = nullptr;
    std::array<void*, 64> operands{};
  };

  static void fiber_entry();
  [[noreturn]] void run_lanes();
  void suspend();
  Lane* take_ready_lane();
  bool advance_wave();
  bool begin_round();
  void order_waves();
  void enter(Lane& lane);
  Fiber& fiber_of(Lane& lane);
  [[nodiscard]] std::string describe_deadlock() const;

  const Launch* kernel_ = nullptr;
  std::vector<Lane> lanes_;
  std::vector<Wave> waves_;
  std::vector<Wave*> order_;
  std::array<Fiber, kMaxBlockThreads> fibers_;
  Fiber home_;

  Lane* lane_ = nullptr;
  Wave* wave_ = nullptr;
  std::size_t position_ = 0;  // Of wave_ in order_.
  bool descending_ = false;
  std::uint64_t random_ = 0;
  int fibers_used_ = 0;
  std::size_t ended_ = 0;
  std::size_t at_barrier_ = 0;
  const char* barrier_file_ = nullptr;
  int barrier_line_ = 0;
  int idle_rounds_ = 0;
  std::string error_;
};

}  // namespace kassay::emu
