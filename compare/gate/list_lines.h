// The lines of a list that a person typed or pasted. Everything here throws InputError.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace kassay {

// Ends a line that kassay suggests.
inline constexpr const char* kReasonBlank = "<reason>";

// What is left of one entry.
class ListLine {
 public:
  ListLine(std::string_view text, bool after_star) : text_(text), after_star_(after_star) {}

  // The next word, without its quotes.
  std::string take_word();
  // The rest, which may not be empty.
  [[nodiscard]] std::string reason() const;
  // Whether a * stood before the entry. It may have been a bullet or a glob.
  [[nodiscard]] bool is_after_star() const { return after_star_; }

 private:
  std::string_view text_;
  bool after_star_;
  std::string last_word_;
};

// Passes over comments, rules, fences and what marks an item. An error gets its line's number.
void for_each_entry(std::string_view text, const std::function<void(ListLine)>& take);

// Whether a word may name something: it has a letter or a digit, or is */*.
bool can_name_cases(std::string_view word);
// `pattern` is the name itself, or a glob.
bool matches(const std::string& pattern, const std::string& name);

}  // namespace kassay
