// For an op with many conventions: a table that says what each one means to its oracle.
#pragma once

#include <stdexcept>
#include <vector>

#include "kassay/reference/op/variant.h"

namespace kassay {

template <class Meaning>
class Conventions {
 public:
  void add(Behaviour behaviour, Meaning meaning) {
    behaviours_.push_back(std::move(behaviour));
    meanings_.push_back(std::move(meaning));
  }

  // For Op::conventions.
  [[nodiscard]] const std::vector<Behaviour>& behaviours() const { return behaviours_; }
  [[nodiscard]] const std::vector<Meaning>& meanings() const { return meanings_; }

  [[nodiscard]] const Meaning& meaning_of(const Variant& variant) const {
    for (std::size_t i = 0; i < behaviours_.size(); ++i) {
      if (variant.is(behaviours_[i])) return meanings_[i];
    }
    throw std::logic_error("the op has no convention " + variant.convention);
  }
  // For a preset.
  [[nodiscard]] const std::string& name_of(const Meaning& meaning) const {
    for (std::size_t i = 0; i < behaviours_.size(); ++i) {
      if (meanings_[i] == meaning) return behaviours_[i].name;
    }
    throw std::logic_error("a preset asks for a convention that the op does not have");
  }

 private:
  std::vector<Behaviour> behaviours_;
  std::vector<Meaning> meanings_;
};

}  // namespace kassay
