#include "kassay/reference/op/synonyms.h"

#include <algorithm>
#include <cctype>
#include <string>

namespace kassay {
namespace {

struct Synonym {
  std::string_view word, choice;
};

// "shuffled" is left out, since it means two layouts in aiter.
constexpr Synonym kSynonyms[] = {
    {"swish", "silu"},     {"true", "silu"},        {"1", "silu"},
    {"identity", "none"},  {"false", "none"},       {"0", "none"},
    {"rceil", "round-up"}, {"ue8m0", "round-up"},   {"ocp", "floor"},
    {"none", "exact"},     {"linear", "row-major"}, {"col-major", "column-major"},
    {"swizzled", "128x4"}, {"swizzle", "128x4"},    {"swizzled-128x4", "128x4"}};

std::string bare_letters(std::string_view word) {
  std::string letters;
  for (const unsigned char c : word) {
    if (c != '-' && c != '_') letters += static_cast<char>(std::tolower(c));
  }
  return letters;
}

}  // namespace

bool means(std::string_view word, std::string_view choice) {
  // A minus sign is no hyphen.
  if (word.starts_with('-')) return word == choice;
  const std::string letters = bare_letters(word);
  return letters == bare_letters(choice) || std::ranges::any_of(kSynonyms, [&](const Synonym& synonym) {
           return synonym.choice == choice && letters == bare_letters(synonym.word);
         });
}

}  // namespace kassay
