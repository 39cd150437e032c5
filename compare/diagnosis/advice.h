// Advice in the caller's terms: their syntax, their dtypes, and what a name means.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay {

enum class Caller : std::uint8_t { Command, Python };
// For the whole process. The default is the command.
void speak_to(Caller caller);
[[nodiscard]] Caller caller();

// --allow truncate, or allow="truncate".
std::string allow_option(const std::string& allowance);
// How a file's tensors are given this dtype, in any format.
std::string how_to_state_dtype(const std::vector<std::string>& tensors, DType dtype);
// A sentence, with a space before it, if Triton's interpreter is switched on. It is for bf16 that looks
// truncated.
std::string note_on_interpreter();

// "bf16", or "bf16 or f16", by slot.
using SlotWords = std::map<std::string, std::string>;
SlotWords slot_words(const DTypeMap& slots);
// The first tensor that has this slot's dtype.
std::string tensor_of_slot(const Op& op, const std::string& slot);
// With dtypes in place of T and Q. A slot that has no words is named by a tensor.
std::string with_dtypes(const std::string& text, const Op& op, const SlotWords& words);
// What "round-norm+truncate" means, with no full stop. Empty if the op has no such convention.
std::string meaning_of(const std::string& variant, const Op& op, const SlotWords& words);

}  // namespace kassay
