#include "kassay/device/isa/machine/statement.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <mutex>

#include "kassay/device/isa/instructions/numbers.h"

// Of LLVM's C interface, which does not change. Its headers come only in a package of 350 MB.
extern "C" {
void LLVMInitializeAMDGPUTargetInfo();
void LLVMInitializeAMDGPUTargetMC();
void LLVMInitializeAMDGPUDisassembler();
void* LLVMCreateDisasmCPU(const char* triple, const char* cpu, void* info, int tag, void* operand_callback,
                          void* symbol_callback);
std::size_t LLVMDisasmInstruction(void* context, const void* bytes, std::uint64_t size, std::uint64_t address,
                                  char* text, std::size_t capacity);
}

namespace kassay::isa {
namespace {

using Kind = Operand::Kind;

bool strip(std::string_view& text, std::string_view prefix, std::string_view suffix = "") {
  if (text.size() < prefix.size() + suffix.size() || !text.starts_with(prefix) || !text.ends_with(suffix))
    return false;
  text = text.substr(prefix.size(), text.size() - prefix.size() - suffix.size());
  return true;
}

template <class T, class... Base>
std::optional<T> parse(std::string_view text, Base... base) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

std::optional<U64> parse_integer(std::string_view text) {
  const bool negative = strip(text, "-");
  const int base = strip(text, "0x") ? 16 : 10;
  const auto magnitude = parse<U64>(text, base);
  return magnitude && negative ? -*magnitude : magnitude;
}

std::optional<Operand> parse_register(std::string_view text) {
  static constexpr std::array<std::pair<std::string_view, std::pair<int, int>>, 7> kNamed{
      {{"vcc", {kVcc, 2}},
       {"vcc_lo", {kVcc, 1}},
       {"vcc_hi", {kVcc + 1, 1}},
       {"m0", {kM0, 1}},
       {"exec", {kExec, 2}},
       {"exec_lo", {kExec, 1}},
       {"exec_hi", {kExec + 1, 1}}}};
  for (const auto& [name, place] : kNamed) {
    if (text == name) return scalar_register(place.first, place.second);
  }
  const bool accumulator = strip(text, "a");
  const bool vector = accumulator || strip(text, "v");
  if (!vector && !strip(text, "s")) return {};
  const std::size_t colon = strip(text, "[", "]") ? text.find(':') : std::string_view::npos;
  const auto first = parse<int>(text.substr(0, colon)), last = parse<int>(text.substr(colon + 1));
  if (!first || !last) return {};
  return Operand{.kind = vector ? Kind::kVector : Kind::kScalar,
                 .index = *first + (accumulator ? kFirstAccumulator : 0),
                 .count = *last - *first + 1};
}

std::optional<Operand> parse_operand(std::string_view text) {
  if (text == "off") return Operand{};
  if (text == "src_shared_base") return constant(kSharedAperture);
  if (text == "src_private_base") return constant(kPrivateAperture);
  strip(text, "lit(", ")");
  if (const auto integer = parse_integer(text))
    return Operand{.kind = text.starts_with("0x") ? Kind::kLiteral : Kind::kInteger, .bits = *integer};
  if (const auto real = parse<double>(text))
    return Operand{.kind = Kind::kReal, .bits = std::bit_cast<U64>(*real)};

  bool Operand::*modifier = nullptr;
  if (strip(text, "-") || strip(text, "neg(", ")")) {
    modifier = &Operand::negate;
  } else if (strip(text, "|", "|")) {
    modifier = &Operand::absolute;
  } else if (strip(text, "sext(", ")")) {
    modifier = &Operand::sign_extend;
  } else {
    return parse_register(text);
  }
  auto inner = parse_operand(text);
  if (inner) (*inner).*modifier = true;
  return inner;
}

// Splits at blanks and commas outside brackets.
std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t at = 0; at <= text.size(); ++at) {
    const char c = at < text.size() ? text[at] : ' ';
    depth += int{c == '(' || c == '['} - int{c == ')' || c == ']'};
    if (depth > 0 || (c != ' ' && c != ',')) continue;
    if (at > start) words.push_back(text.substr(start, at - start));
    start = at + 1;
  }
  return words;
}

}  // namespace

Operand Operand::as(Type type) const {
  Operand typed = *this;
  if (kind == Kind::kReal && !is_wide(type)) {
    if (type == Type::kU16) lack("a floating-point constant as a 16-bit integer");
    const auto value = static_cast<float>(std::bit_cast<double>(bits));
    typed.bits = type == Type::kF16 || type == Type::kHalves ? to_half(value) : bits_of(value);
  } else if (kind == Kind::kLiteral && type == Type::kF64 && bits >> 32 == 0) {
    typed.bits <<= 32;
  } else if (kind == Kind::kLiteral && type == Type::kI64) {
    typed.bits = I64{static_cast<I32>(bits)};
  }
  return typed;
}

Statement::Statement(std::string_view text, U32 first_word) : word(first_word) {
  const std::vector<std::string_view> words = words_of(text);
  std::string_view mnemonic = words.at(0);
  for (const char* suffix : {"_e32", "_e64", "_dpp", "_sdwa"}) strip(mnemonic, "", suffix);
  name = mnemonic;
  for (const std::string_view next : std::span(words).subspan(1)) {
    if (const auto operand = parse_operand(next)) {
      operands.push_back(*operand);
    } else {
      const std::size_t colon = std::min(next.find(':'), next.size());
      modifiers_.emplace_back(next.substr(0, colon), next.substr(std::min(colon + 1, next.size())));
    }
  }
}

void Statement::expect_operands(std::size_t count) const {
  if (operands.size() != count) lack("this form of " + name);
}

std::optional<std::string> Statement::take(std::string_view modifier) {
  for (auto found = modifiers_.begin(); found != modifiers_.end(); ++found) {
    if (found->first != modifier) continue;
    std::string value = std::move(found->second);
    modifiers_.erase(found);
    return value;
  }
  return {};
}

I64 Statement::take_number(std::string_view modifier, I64 otherwise) {
  const auto text = take(modifier);
  if (!text) return otherwise;
  const auto number = parse_integer(*text);
  if (!number) lack(std::string(modifier) + ":" + *text);
  return static_cast<I64>(*number);
}

std::vector<int> Statement::take_list(std::string_view modifier) {
  std::vector<int> digits;
  for (const char c : take(modifier).value_or("")) {
    if (c >= '0' && c <= '9') digits.push_back(c - '0');
  }
  return digits;
}

void Statement::expect_all_taken() const {
  if (!modifiers_.empty()) lack(name + " with " + modifiers_.front().first);
}

Disassembly disassemble(std::span<const std::byte> code) {
  static void* const context = [] {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUDisassembler();
    return LLVMCreateDisasmCPU("amdgcn-amd-amdhsa", "gfx942", nullptr, 0, nullptr, nullptr);
  }();
  if (context == nullptr) lack("an LLVM that disassembles gfx942");
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::array<char, 256> buffer{};
  const std::size_t bytes =
      LLVMDisasmInstruction(context, code.data(), code.size(), 0, buffer.data(), buffer.size());
  std::string_view text = buffer.data();
  strip(text, "\t");
  while (strip(text, "", " ")) {
  }
  // LLVM puts what is wrong with an operand in a comment.
  if (text.find("/*") != std::string_view::npos) return {};
  return {std::string(text), static_cast<int>(bytes)};
}

}  // namespace kassay::isa
