// The state that an instruction acts on.
#pragma once

#include <bit>
#include <chrono>
#include <cstring>

#include "kassay/device/isa/machine/address_space.h"
#include "kassay/device/isa/machine/waits.h"

namespace kassay::isa {

using Lanes = std::array<U32, kLanes>;
inline constexpr U64 kAllLanes = ~U64{0};
// A register of our own that holds each lane's number.
inline constexpr int kLaneNumbers = kVectorRegisters;

// Bits of the MODE register.
namespace mode {
inline constexpr U32 kRounding = 0xF, kSubnormalsIn32 = 0x10, kSubnormalsOut32 = 0x20, kSubnormals32 = 0x30,
                     kSubnormals16And64 = 0xC0, kClampNanToZero = 1 << 8, kIeee = 1 << 9,
                     kSaturateHalves = 1 << 23, kIndexing = 1 << 27, kSkipsVectors = 1 << 28;
}

// What the waves of a workgroup have in common.
struct Shared {
  alignas(64) std::array<std::byte, kMostSharedBytes> lds;
  U32 lds_bytes = 0;
  Arrivals arrivals;
  AddressSpace* memory = nullptr;
  std::chrono::steady_clock::time_point launched;
};

struct Wave {
  enum class State : U8 { kRunning, kPaused, kAtBarrier, kEnded };

  alignas(64) std::array<Lanes, kVectorRegisters + 1> v;
  std::array<U32, kScalarRegisters> s;
  bool scc = false;
  U32 mode = 0;
  U64 pc = 0;  // While an instruction runs, that of the next.
  const Instruction* current = nullptr;
  State state = State::kRunning;
  I64 turn_left = 0;  // In instructions.
  bool sleeps = false;
  Waits waits;
  Shared* shared = nullptr;
  U32 scratch_bytes = 0;  // For each lane.
  std::vector<std::byte> scratch;

  [[nodiscard]] U64 pair(int index) const { return s[index] | U64{s[index + 1]} << 32; }
  [[nodiscard]] U64 exec() const { return pair(kExec); }

  void set_pair(int index, U64 value) {
    s[index] = static_cast<U32>(value);
    s[index + 1] = static_cast<U32>(value >> 32);
  }

  // Of scalar registers or a constant.
  [[nodiscard]] U64 read(const Operand& operand) const {
    if (!operand.is_scalar()) return operand.bits;
    return operand.count == 1 ? s[operand.index] : pair(operand.index);
  }

  [[nodiscard]] U64 read(const Operand& operand, int lane) const {
    if (!operand.is_vector()) return read(operand);
    return v[operand.index][lane] | (operand.count > 1 ? U64{v[operand.index + 1][lane]} << 32 : 0);
  }

  void write(const Operand& operand, U64 value) {
    s[operand.index] = static_cast<U32>(value);
    if (operand.count > 1) set_pair(operand.index, value);
  }

  // A turn ends only at the top of a loop, so that a wave which spins is seen in the same state again.
  void jump(U64 target) {
    if (target < pc && turn_left <= 0) state = State::kPaused;
    pc = target;
  }

  // `result` is off for an access that returns nothing.
  void issue(Waits::Counter counter, const Operand& result, U64 lanes) {
    waits.issue(counter, {.by = current, .lanes = lanes, .registers = registers_of(result)});
  }
};

template <class Visit>
void for_each_lane(U64 lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

}  // namespace kassay::isa
