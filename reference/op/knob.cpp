#include "kassay/reference/op/knob.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <optional>

#include "kassay/reference/op/synonyms.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

constexpr Index kLongestList = Index{1} << 20;

std::optional<double> parse_number(std::string_view text) {
  if (text == "true" || text == "True") return 1;
  if (text == "false" || text == "False") return 0;
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || std::isnan(number)) return std::nullopt;
  return number;
}

// Case ids must stay safe in a shell and free of the list separator.
std::string format_number(double number) {
  std::string text = fmt::format("{}", number);
  std::erase(text, '+');
  return text;
}

double checked_number(const Knob& knob, std::string_view text) {
  const auto number = parse_number(text);
  const bool whole = knob.kind != Knob::Kind::Real;
  if (!number || (whole && *number != std::floor(*number))) {
    throw InputError(
        fmt::format("{} must be {}, not '{:.80}'", knob.name, whole ? "an integer" : "a number", text));
  }
  if (*number < knob.min || *number > knob.max) {
    throw InputError(
        fmt::format("{} must be from {} to {}, not {:.80}", knob.name, knob.min, knob.max, text));
  }
  return *number + 0.0;  // -0 becomes 0
}

std::vector<Index> parse_list(const Knob& knob, std::string_view text) {
  const Knob repeats = integer_knob("a repeat count in " + knob.name, "", "", 1, kLongestList);
  std::vector<Index> list;
  for (const std::string_view item : split(text, '+')) {
    const std::size_t times = item.find('x');
    const double count =
        times == std::string_view::npos ? 1 : checked_number(repeats, item.substr(times + 1));
    list.insert(list.end(), static_cast<std::size_t>(count),
                static_cast<Index>(checked_number(knob, item.substr(0, times))));
    if (std::ssize(list) > kLongestList) {
      throw InputError(fmt::format("{} lists more than {} values", knob.name, kLongestList));
    }
  }
  if (list.empty()) throw InputError(fmt::format("{} needs a value, or several as in 1+5+64x3", knob.name));
  return list;
}

}  // namespace

Knob integer_knob(std::string name, std::string fallback, std::string doc, double min, double max) {
  return {std::move(name), Knob::Kind::Integer, std::move(fallback), std::move(doc), min, max};
}

Knob integers_knob(std::string name, std::string fallback, std::string doc, double min, double max) {
  return {std::move(name), Knob::Kind::Integers, std::move(fallback), std::move(doc), min, max};
}

Knob real_knob(std::string name, std::string fallback, std::string doc, double min, double max) {
  return {std::move(name), Knob::Kind::Real, std::move(fallback), std::move(doc), min, max};
}

Knob flag_knob(std::string name, bool fallback, std::string doc) {
  return integer_knob(std::move(name), fallback ? "1" : "0", std::move(doc), 0, 1);
}

Knob word_knob(std::string name, std::vector<std::string> choices, std::string doc) {
  Knob knob{std::move(name), Knob::Kind::Word, choices.front(), std::move(doc)};
  knob.choices = std::move(choices);
  return knob;
}

Knob required(Knob knob) {
  knob.required = true;
  return knob;
}

std::string canonical_value(const Knob& knob, std::string_view text) {
  if (knob.kind == Knob::Kind::Integers) {
    parse_list(knob, text);
    return std::string(text);
  }
  if (knob.kind != Knob::Kind::Word) return format_number(checked_number(knob, text));
  // A word such as lse_base's "2" may have been saved as a number.
  const auto number = parse_number(text);
  for (const std::string& choice : knob.choices) {
    if (choice == text || (number && number == parse_number(choice))) return choice;
  }
  for (const std::string& choice : knob.choices) {
    if (means(text, choice)) return choice;
  }
  throw_unknown(knob.name, text, knob.choices);
}

void Values::set(const std::string& name, double number) { set(name, format_number(number)); }

void Values::update(const Values& other) {
  for (const auto& [name, text] : other) set(name, text);
}

const std::string& Values::word(std::string_view name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) throw std::out_of_range(fmt::format("no value named {}", name));
  return found->second;
}

double Values::real(std::string_view name) const {
  if (const auto number = parse_number(word(name))) return *number;
  throw InputError(fmt::format("{} must be a number, not '{:.80}'", name, word(name)));
}

std::vector<Index> Values::integers(std::string_view name) const {
  return parse_list(integers_knob(std::string(name), "", "", -0x1p53, 0x1p53), word(name));
}

}  // namespace kassay
