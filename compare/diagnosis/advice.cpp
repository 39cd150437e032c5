#include "kassay/compare/diagnosis/advice.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <cstdlib>
#include <string_view>

#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

std::atomic<Caller> current_caller = Caller::Command;

bool is_in_a_word(unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c >= 0x80; }

std::string as_clause(std::string doc) {
  if (doc.ends_with('.')) doc.pop_back();
  const bool is_a_word = doc.size() > 1 && std::islower(static_cast<unsigned char>(doc[1])) != 0;
  if (is_a_word) doc[0] = static_cast<char>(std::tolower(doc[0]));
  return doc;
}

}  // namespace

void speak_to(Caller caller) { current_caller = caller; }
Caller caller() { return current_caller; }

std::string allow_option(const std::string& allowance) {
  return caller() == Caller::Python ? fmt::format("allow=\"{}\"", allowance) : "--allow " + allowance;
}

std::string how_to_state_dtype(const std::vector<std::string>& tensors, DType dtype) {
  std::vector<std::string> settings;
  settings.reserve(tensors.size());
  for (const std::string& name : tensors)
    settings.push_back(fmt::format("dtype.{}={}", name, name_of(dtype)));
  return fmt::format("add the attribute dtype = \"{}\" in HDF5, or give --set {}", name_of(dtype),
                     join(settings, ","));
}

std::string note_on_interpreter() {
  const char* setting = std::getenv("TRITON_INTERPRET");
  std::string value = setting == nullptr ? "" : setting;
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::tolower(c); });
  if (!contains(std::array<std::string_view, 5>{"1", "true", "on", "yes", "y"}, value)) return "";
  return " TRITON_INTERPRET is set, and Triton's interpreter truncates to bf16 where a GPU rounds to "
         "nearest.";
}

SlotWords slot_words(const DTypeMap& slots) {
  SlotWords words;
  for (const auto& [slot, dtype] : slots) words[slot] = name_of(dtype);
  return words;
}

std::string tensor_of_slot(const Op& op, const std::string& slot) {
  for (const auto* side : {&op.inputs, &op.outputs}) {
    for (const TensorDeclaration& tensor : *side) {
      if (tensor.dtypes == std::vector{slot}) return tensor.name;
    }
  }
  return slot;
}

std::string with_dtypes(const std::string& text, const Op& op, const SlotWords& words) {
  std::string result;
  for (auto at = text.begin(); at != text.end();) {
    const auto end = is_in_a_word(*at) ? std::find_if_not(at, text.end(), is_in_a_word) : at + 1;
    const std::string word(at, end);
    const bool is_slot = find_named(op.slots, word) != nullptr && op.find_tensor(word) == nullptr;
    result += !is_slot               ? word
              : words.contains(word) ? words.at(word)
                                     : "the dtype of " + tensor_of_slot(op, word);
    at = end;
  }
  return result;
}

std::string meaning_of(const std::string& variant, const Op& op, const SlotWords& words) {
  std::vector<std::string> clauses;
  for (const std::string& part : split(variant, '+')) {
    const Behaviour* known = find_named(clauses.empty() ? op.conventions : op.allowances, part);
    if (known == nullptr && clauses.empty()) return "";
    clauses.push_back(known != nullptr    ? as_clause(known->doc)
                      : part == kTruncate ? "stores truncate"
                      : part == kTiesAway ? "ties round away from zero"
                                          : part);
  }
  return with_dtypes(join(clauses, "; "), op, words);
}

}  // namespace kassay
