// One instruction as LLVM's disassembler prints it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kassay/device/isa/trouble.h"

namespace kassay::isa {

using U8 = std::uint8_t;
using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;
using I8 = std::int8_t;
using I16 = std::int16_t;
using I32 = std::int32_t;
using I64 = std::int64_t;

// Scalar registers have the numbers that the chip encodes. a0 is vector register 256.
inline constexpr int kVcc = 106, kM0 = 124, kExec = 126, kScalarRegisters = 128;
inline constexpr int kFirstAccumulator = 256, kVectorRegisters = 512;
// Where flat addresses reach LDS and scratch memory. No host address is that high.
inline constexpr U64 kSharedAperture = U64{1} << 48, kPrivateAperture = U64{2} << 48;

// What an instruction takes an operand for. kHalves is two f16 in a register, and kFlag a bit for each lane.
enum class Type : U8 { kU16, kF16, kHalves, kU32, kF32, kU64, kI64, kF64, kFlag };

constexpr bool is_wide(Type type) { return type >= Type::kU64; }
constexpr bool is_narrow(Type type) { return type <= Type::kF16; }

struct Operand {
  enum class Kind : U8 { kOff, kScalar, kVector, kInteger, kReal, kLiteral };

  Kind kind = Kind::kOff;
  bool negate = false, absolute = false, sign_extend = false;
  bool is_loaded = false;  // Only written, and by a load, which may follow another with no wait.
  int index = 0, count = 0;
  U64 bits = 0;  // Of a double for kReal.

  [[nodiscard]] bool is_off() const { return kind == Kind::kOff; }
  [[nodiscard]] bool is_scalar() const { return kind == Kind::kScalar; }
  [[nodiscard]] bool is_vector() const { return kind == Kind::kVector; }
  // With a constant's bits as the chip gives them to this type.
  [[nodiscard]] Operand as(Type type) const;
};

inline Operand scalar_register(int index, int count) {
  return {.kind = Operand::Kind::kScalar, .index = index, .count = count};
}
inline Operand constant(U64 bits) { return {.kind = Operand::Kind::kInteger, .bits = bits}; }

// An instruction takes the modifiers that it obeys. One that is left over stops the kernel.
class Statement {
 public:
  explicit Statement(std::string_view text, U32 first_word);

  std::string name;  // Without the encoding's suffix.
  U32 word;
  std::vector<Operand> operands;

  void expect_operands(std::size_t count) const;
  // The text after the colon, which is empty for a flag.
  std::optional<std::string> take(std::string_view modifier);
  I64 take_number(std::string_view modifier, I64 otherwise = 0);
  // A list such as [0,1,1]; empty if it is absent.
  std::vector<int> take_list(std::string_view modifier);
  // For an instruction that reads `word` instead.
  void take_all() { modifiers_.clear(); }
  void expect_all_taken() const;

 private:
  std::vector<std::pair<std::string, std::string>> modifiers_;
};

struct Disassembly {
  std::string text;
  int bytes = 0;  // 0 if it is no gfx942 instruction.
};

Disassembly disassemble(std::span<const std::byte> code);

}  // namespace kassay::isa
