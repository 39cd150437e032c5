#include "kassay/device/isa/machine/program.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "kassay/device/isa/instructions/table.h"

namespace kassay::isa {
namespace {

// Bits 12 to 15 of M0 choose the three sources and the destination.
void apply_indexing(Statement& statement, U32 m0) {
  // These do not list a destination and then their sources.
  for (const char* odd : {"_co_", "scale", "64_", "fma", "dot", "lane", "swap", "acc"}) {
    if (statement.name.find(odd) != std::string::npos) lack("register indexing for " + statement.name);
  }
  for (std::size_t position = 0; position < statement.operands.size(); ++position) {
    Operand& operand = statement.operands[position];
    if (!operand.is_vector() || (m0 >> (position == 0 ? 15 : 11 + position) & 1) == 0) continue;
    operand.index += static_cast<int>(m0 & 0xFF);
    if (operand.index + operand.count > kFirstAccumulator) lack("register indexing past v255");
  }
}

void note_registers(const Statement& statement, Instruction& instruction) {
  std::size_t used = 0;
  for (const Operand& operand : statement.operands) {
    if (operand.count > 0 && !operand.is_loaded) instruction.used.at(used++) = registers_of(operand);
    if (!operand.is_vector()) continue;
    int& highest = operand.index < kFirstAccumulator ? instruction.vectors : instruction.accumulators;
    highest = std::max(highest, operand.index % kFirstAccumulator + operand.count);
  }
}

}  // namespace

std::string hex(U64 number) {
  std::array<char, 16> digits{};
  return "0x" + std::string(digits.data(), std::to_chars(digits.begin(), digits.end(), number, 16).ptr);
}

std::string describe(const Instruction& instruction) {
  return hex(instruction.address) + " (" + instruction.text + ")";
}

const Instruction& Program::decode_once(U64 offset) {
  const std::lock_guard lock(mutex_);
  std::atomic<const Instruction*>& slot = decoded_[offset / 4];
  if (slot == nullptr) slot = &instructions_.emplace_back(decode(offset, 0));
  return *slot;
}

const Instruction& Program::indexed(const Instruction& plain, U32 m0) {
  const std::lock_guard lock(mutex_);
  const std::pair key{plain.address - address_, m0 & 0xF0FF};
  if (!indexed_.contains(key)) indexed_.emplace(key, decode(key.first, key.second));
  return indexed_.at(key);
}

// What cannot be run becomes an instruction that throws, so that the message gets its place like any other.
Instruction Program::decode(U64 offset, U32 indexing) const {
  U32 word = 0;
  std::memcpy(&word, &code_[offset], sizeof word);
  const auto [text, bytes] = disassemble(code_.subspan(offset));
  Instruction instruction{.bytes = bytes, .address = address_ + offset, .text = bytes > 0 ? text : hex(word)};
  try {
    if (bytes == 0) damaged("the code object is damaged: this is no gfx942 instruction");
    Statement statement(text, word);
    if (indexing != 0) apply_indexing(statement, indexing);
    instruction.run = bind(statement);
    statement.expect_all_taken();
    note_registers(statement, instruction);
  } catch (const Trouble& trouble) {
    instruction.run = [trouble](Wave& /*wave*/) { throw Trouble(trouble); };
  }
  return instruction;
}

}  // namespace kassay::isa
