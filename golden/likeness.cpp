#include "kassay/golden/likeness.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include "kassay/reference/support/edit_distance.h"

namespace kassay {
namespace {

std::string letters_of(std::string_view name) {
  std::string letters;
  for (const unsigned char c : name) {
    if (std::isalnum(c) != 0) letters += static_cast<char>(std::tolower(c));
  }
  return letters;
}

}  // namespace

Likeness likeness(std::string_view found, std::string_view known) {
  const std::string name = letters_of(found), wanted = letters_of(known);
  if (name == wanted) return Likeness::Same;
  const std::size_t slips = wanted.size() >= 10 ? 2 : wanted.size() >= 4 ? 1 : 0;
  if (name.size() <= wanted.size() + slips && edit_distance(name, wanted) <= slips)
    return wanted.size() >= 8 ? Likeness::Misspelt : Likeness::Related;
  const bool extends = wanted.size() >= 3 && (name.starts_with(wanted) || name.ends_with(wanted));
  const bool is_last_word = name.size() >= 4 && known.ends_with("_" + name);
  return extends || is_last_word ? Likeness::Related : Likeness::None;
}

std::string without_digits(std::string name) {
  std::erase_if(name, [](unsigned char c) { return std::isdigit(c) != 0; });
  return name;
}

bool is_numbered_copy(std::string_view found, std::string_view known) {
  const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0; };
  if (found.size() <= known.size()) return false;
  const std::size_t spare = found.size() - known.size();
  const std::string rest =
      found.starts_with(known) && !is_letter(found[known.size()]) ? letters_of(found.substr(known.size()))
      : found.ends_with(known) && !is_letter(found[spare - 1])    ? letters_of(found.substr(0, spare))
                                                                  : "";
  const auto names_a_type = [&](const char* mark) { return rest.find(mark) != std::string::npos; };
  return rest.find_first_of("0123456789") != std::string::npos &&
         std::ranges::none_of(std::array{"f16", "f32", "f64", "fp", "float", "int"}, names_a_type);
}

}  // namespace kassay
