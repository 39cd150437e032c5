#include "kassay/compare/gate/list_lines.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <utility>

#include "kassay/compare/report/json.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

constexpr std::string_view kQuotes = "`\"'";

// With line feeds for all line ends, and spaces for all that look like one. Files that were joined have a
// byte order mark in the middle.
std::string in_plain_form(std::string_view text) {
  using Form = std::pair<std::string_view, std::string_view>;
  constexpr std::array kForms{Form{"\r\n", "\n"},  Form{"\r", "\n"},   Form{"\t", " "}, Form{"\u00A0", " "},
                              Form{"\uFEFF", " "}, Form{"\u200B", ""}, Form{"•", "- "}, Form{"–", "-"},
                              Form{"—", "-"},      Form{"“", "\""},    Form{"”", "\""}};
  std::string plain;
  while (!text.empty()) {
    const auto form =
        std::ranges::find_if(kForms, [&](const Form& one) { return text.starts_with(one.first); });
    plain += form == kForms.end() ? text.substr(0, 1) : form->second;
    text.remove_prefix(form == kForms.end() ? 1 : form->first.size());
  }
  return plain;
}

std::string_view trimmed(std::string_view text, std::string_view leading, std::string_view trailing = " ") {
  text.remove_prefix(std::min(text.find_first_not_of(leading), text.size()));
  return text.substr(0, text.find_last_not_of(trailing) + 1);
}

std::string_view first_word(std::string_view line) { return line.substr(0, line.find(' ')); }

bool has_letters(std::string_view text) {
  return std::ranges::any_of(text, [](unsigned char c) { return std::isalnum(c) != 0 || c >= 0x80; });
}

// A bullet, a number or a box of a list, a table's edge, or the start of a line that verify printed.
bool is_marker(std::string_view word) {
  const std::string_view number = trimmed(word, "(", ".):");
  const bool is_number = !number.empty() && !word.ends_with(number) &&
                         number.find_first_not_of("0123456789") == std::string_view::npos;
  return is_number || (!word.empty() && word.find_first_not_of("*-+>|[]") == std::string_view::npos) ||
         word == "[x]" || word == "[X]" || word == "FAIL";
}

// Nothing for a comment, a rule or a fence.
std::optional<ListLine> entry_in(std::string_view line) {
  if (contains(line, '\0')) throw InputError("has a NUL byte; save the file as UTF-8");
  line = trimmed(line, " ");
  if (!has_letters(line) || (line.starts_with("```") && !contains(line, ' '))) return std::nullopt;
  bool after_star = false;
  while (is_marker(first_word(line))) {
    after_star = first_word(line).starts_with('*');
    line = trimmed(line.substr(first_word(line).size()), " ");
  }
  if (line.empty() || line.starts_with('#') || line.starts_with("//")) return std::nullopt;
  return ListLine(line, after_star);
}

}  // namespace

std::string ListLine::take_word() {
  text_ = trimmed(text_, " :,;|");
  const std::string_view quote = text_.starts_with("**") && !text_.starts_with("**/") ? "**"
                                 : text_.find_first_of(kQuotes) == 0                  ? text_.substr(0, 1)
                                                                                      : "";
  const std::size_t end = quote.empty() ? first_word(text_).size() : text_.find(quote, quote.size());
  if (end == std::string_view::npos) throw InputError(fmt::format("does not close its {}", quote));
  last_word_ = trimmed(text_.substr(quote.size(), end - quote.size()), " `", " `:,;");
  text_.remove_prefix(end + quote.size());
  return last_word_;
}

std::string ListLine::reason() const {
  const std::string_view reason = trimmed(text_, " #:,;|-", " |");
  if (reason.empty()) throw InputError(fmt::format("gives no reason after {:.200}", last_word_));
  if (reason == kReasonBlank) throw InputError(fmt::format("still has {}; write why in its place", reason));
  return std::string(reason);
}

void for_each_entry(std::string_view text, const std::function<void(ListLine)>& take) {
  int number = 0;
  for (const std::string& line : split(in_plain_form(without_byte_order_mark(text)), '\n')) {
    ++number;
    try {
      if (const auto entry = entry_in(line)) take(*entry);
    } catch (const InputError& error) {
      throw InputError(fmt::format("line {} {}", number, error.what()));
    }
  }
}

bool can_name_cases(std::string_view word) { return has_letters(word) || word == "*/*"; }

bool matches(const std::string& pattern, const std::string& name) {
  return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

}  // namespace kassay
