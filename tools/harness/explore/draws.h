// Random cases of one op, from its axes and its listed cases.
#pragma once

#include <set>

#include "kassay/reference/cases/axes.h"
#include "kassay/reference/cases/random.h"

namespace kassay {

// A sequence of random choices.
class Dice {
 public:
  explicit Dice(Random random) : random_(random) {}

  Index below(Index bound) { return random_.below(thrown_++, bound); }
  bool chance(double share) { return random_.uniform(thrown_++) < share; }
  template <class Items>
  const auto& pick(const Items& items) {
    return items[below(std::ssize(items))];
  }

 private:
  Random random_;
  Index thrown_ = 0;
};

class Draws {
 public:
  Draws(const Op& op, Random random);

  // It may be invalid, and of any cost.
  Case draw();
  // The order in which sizes give way where a case costs too much: mostly those first that no model fixes.
  std::vector<std::size_t> order_of_cuts();
  // False if that size cannot shrink.
  bool halve(Case& c, std::size_t size) const;
  // Later draws start from the sizes of cases that the kernel took.
  void remember(const Case& taken);
  // How many times as large as a typical smoke case, going by the settings alone.
  [[nodiscard]] double relative_size(const Case& c) const;

 private:
  using Setting = std::pair<std::string, std::string>;
  struct Size {
    const Knob* knob;
    bool is_batch = false;
    std::vector<Index> listed;  // distinct, ascending
    Index unit = 0;             // what divides them all
    std::string divisor;        // another size that divides it in every listed case
  };

  void survey_sizes();
  std::string deal(std::size_t axis, const std::string& dtype);
  std::string draw_level(const Axis& axis, double boldness);
  Index draw_size(const Size& size, Index near);
  void vary_sizes(Case& c, double share);
  void set_size(Case& c, const Size& size, std::vector<Index> values) const;

  const Op* op_;
  Dice dice_;
  std::vector<Axis> axes_;
  std::vector<Case> listed_, taken_;
  std::vector<Size> sizes_;
  std::vector<Setting> extras_;  // what the listed cases set, sizes apart
  std::map<std::pair<std::size_t, std::string>, Axis::Group> undealt_;  // by axis and dtype
  double typical_volume_ = 1;
};

}  // namespace kassay
