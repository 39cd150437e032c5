// The code of one code object. Each instruction is decoded once, when it is first reached.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "kassay/device/isa/machine/statement.h"

namespace kassay::isa {

struct Wave;
using Action = std::function<void(Wave&)>;

// Registers in one numbering: the scalar ones, then the vector ones.
struct Registers {
  U16 first = 0, count = 0;
};

inline Registers registers_of(const Operand& operand) {
  return {static_cast<U16>(operand.index + (operand.is_vector() ? kScalarRegisters : 0)),
          static_cast<U16>(operand.count)};
}

struct Instruction {
  Action run;
  int bytes = 0;
  int vectors = 0, accumulators = 0;  // One more than the highest that it names.
  std::array<Registers, 6> used;      // Those that must not be in flight.
  U64 address = 0;                    // In the code object, as llvm-objdump shows it.
  std::string text;
};

std::string hex(U64 number);
// "0x1a2c (v_mov_b32_e32 v0, v1)"
std::string describe(const Instruction& instruction);

class Program {
 public:
  // `address` is that of the code's start in the code object.
  Program(std::span<const std::byte> code, U64 address)
      : code_(code), address_(address), decoded_(code.size() / 4) {}

  const Instruction& at(U64 pc) {
    const U64 offset = pc - reinterpret_cast<U64>(code_.data());
    if (offset / 4 >= decoded_.size() || offset % 4 != 0) fault("it jumps out of its code");
    const Instruction* known = decoded_[offset / 4].load(std::memory_order_acquire);
    return known != nullptr ? *known : decode_once(offset);
  }

  // A vector instruction as it acts after s_set_gpr_idx_on, which adds M0 to register numbers.
  const Instruction& indexed(const Instruction& plain, U32 m0);

 private:
  const Instruction& decode_once(U64 offset);
  [[nodiscard]] Instruction decode(U64 offset, U32 indexing) const;

  std::span<const std::byte> code_;
  U64 address_;
  std::vector<std::atomic<const Instruction*>> decoded_;
  std::mutex mutex_;
  std::deque<Instruction> instructions_;
  std::map<std::pair<U64, U32>, Instruction> indexed_;
};

}  // namespace kassay::isa
