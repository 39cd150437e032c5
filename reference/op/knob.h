// Named scalars: an op's parameters, and the settings that shape its cases.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kassay/reference/formats/tensor.h"

namespace kassay {

struct Knob {
  // Integers is a list such as "0+513+64x3", where "64x3" is 64 three times.
  enum class Kind : std::uint8_t { Integer, Integers, Real, Word };

  std::string name;
  Kind kind = Kind::Integer;
  std::string fallback;  // Empty: the op works it out.
  std::string doc;
  double min = 0;
  double max = 0x1p40;
  std::vector<std::string> choices;  // for a Word
  bool required = false;             // A parameter whose fallback serves case ids only.
};

Knob integer_knob(std::string name, std::string fallback, std::string doc, double min = 1,
                  double max = 0x1p40);
Knob integers_knob(std::string name, std::string fallback, std::string doc, double min = 0,
                   double max = 0x1p31 - 1);
Knob real_knob(std::string name, std::string fallback, std::string doc, double min, double max);
Knob flag_knob(std::string name, bool fallback, std::string doc);
// The first choice is the fallback.
Knob word_knob(std::string name, std::vector<std::string> choices, std::string doc);
Knob required(Knob knob);

// Checks `text` against the knob and gives its one spelling: "1.0" and "True" are "1" for an integer.
// Throws InputError.
std::string canonical_value(const Knob& knob, std::string_view text);

// Values by name, as text. The getters expect canonical text, and throw std::out_of_range if it is absent.
class Values {
 public:
  using Map = std::map<std::string, std::string, std::less<>>;

  Values() = default;
  Values(std::initializer_list<Map::value_type> values) : values_(values) {}

  void set(const std::string& name, std::string text) { values_[name] = std::move(text); }
  void set(const std::string& name, double number);
  // Those of `other` win.
  void update(const Values& other);

  [[nodiscard]] bool has(std::string_view name) const { return values_.contains(name); }
  [[nodiscard]] const std::string& word(std::string_view name) const;
  [[nodiscard]] double real(std::string_view name) const;
  [[nodiscard]] Index integer(std::string_view name) const { return static_cast<Index>(real(name)); }
  [[nodiscard]] bool flag(std::string_view name) const { return real(name) != 0; }
  [[nodiscard]] std::vector<Index> integers(std::string_view name) const;

  [[nodiscard]] bool empty() const { return values_.empty(); }
  [[nodiscard]] Map::const_iterator begin() const { return values_.begin(); }
  [[nodiscard]] Map::const_iterator end() const { return values_.end(); }
  bool operator==(const Values&) const = default;

 private:
  Map values_;
};

}  // namespace kassay
