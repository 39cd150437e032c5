// What a wave has asked of memory and not yet waited for. An access takes effect at once here; on the chip
// it may take until the s_waitcnt that covers it, so to rely on it sooner is a fault.
#pragma once

#include "kassay/device/isa/machine/program.h"

namespace kassay::isa {

inline constexpr int kLanes = 64;
inline constexpr U32 kMostSharedBytes = 64 << 10;

struct InFlight {
  const Instruction* by = nullptr;
  U64 lanes = 0;
  Registers registers;
  bool writes_back = false;  // buffer_wbl2
  int shared_word = -1;      // Where lane 0 of a load to LDS arrives.
};

// The words of a workgroup's LDS that loads are still on their way to.
struct Arrivals {
  int loads = 0;
  std::array<U16, kMostSharedBytes / 4 + kLanes> words{};
};

class Waits {
 public:
  enum Counter : U8 { kVectorMemory, kShared, kScalarMemory };

  explicit Waits(Arrivals* arrivals = nullptr) : arrivals_(arrivals) {}

  void issue(Counter counter, const InFlight& access);
  // s_waitcnt
  void wait(std::size_t vector_memory, std::size_t shared_and_scalar);

  void check_registers(const Instruction& instruction, U64 lanes) const {
    if (loading_ == 0) return;
    for (const Registers& used : instruction.used) {
      if (used.count == 0) return;
      for (int r = used.first; r < used.first + used.count; ++r) {
        if (loads_to_[r] != 0) check_register(r, lanes);
      }
    }
  }

  // For a store or an atomic that others may take as a signal.
  void check_release() const;

 private:
  void check_register(int number, U64 lanes) const;
  void count(const InFlight& access, int change);
  void complete(Counter counter, std::size_t left);

  Arrivals* arrivals_;
  std::array<std::deque<InFlight>, 3> queues_;
  std::array<U8, kScalarRegisters + kVectorRegisters> loads_to_{};
  int loading_ = 0, write_backs_ = 0;
};

}  // namespace kassay::isa
