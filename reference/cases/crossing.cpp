#include "kassay/reference/cases/crossing.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace kassay {
namespace {

constexpr Index kOpen = -1;

// How often each group of one axis has yet to meet each group of a later one.
struct Table {
  std::size_t first, second;
  Index width;
  std::vector<Index> needs;
  Index total = 0;

  // Null until both axes have a group.
  Index* need_of(const std::vector<Index>& chosen) {
    if (chosen[first] == kOpen || chosen[second] == kOpen) return nullptr;
    return &needs[chosen[first] * width + chosen[second]];
  }
};

Table make_table(const std::vector<Axis>& axes, std::size_t first, std::size_t second) {
  Table table{first, second, std::ssize(axes[second].groups)};
  for (std::size_t row = 0; row < axes[first].groups.size(); ++row) {
    const bool meets_each_size = first == 0 && row < 2 && axes[second].role == Axis::Role::Model;
    for (const Axis::Group& group : axes[second].groups)
      table.total += table.needs.emplace_back(meets_each_size ? std::ssize(group) : 1);
  }
  return table;
}

// Greedy: each case starts from a pair of the two axes that lack the most, and adds the groups that help
// most.
class Crossing {
 public:
  explicit Crossing(const std::vector<Axis>& axes) : axes_(axes), order_(axes.size()) {
    for (std::size_t second = 0; second < axes.size(); ++second) {
      for (std::size_t first = 0; first < second; ++first) tables_.push_back(make_table(axes, first, second));
    }
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater(),
                             [&](std::size_t axis) { return axes[axis].groups.size(); });
  }

  // A level for each axis; none once all have met.
  std::vector<std::string> next() {
    const Table& neediest = *std::ranges::max_element(tables_, {}, &Table::total);
    if (neediest.total == 0) return {};
    const Index pair = std::ranges::max_element(neediest.needs) - neediest.needs.begin();
    std::vector<Index> chosen(axes_.size(), kOpen);
    chosen[neediest.first] = pair / neediest.width;
    chosen[neediest.second] = pair % neediest.width;
    for (const std::size_t axis : order_) {
      if (chosen[axis] == kOpen) chosen[axis] = best_group(axis, chosen);
    }
    for (Table& table : tables_) {
      Index& need = *table.need_of(chosen);
      table.total -= std::min<Index>(need, 1);
      need -= std::min<Index>(need, 1);
    }
    std::vector<std::string> levels;
    for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
      const Axis::Group& group = axes_[axis].groups[chosen[axis]];
      // Each dtype goes through the group from another start.
      const Index turn = turns_[{axis, chosen[axis], chosen[0]}]++ + chosen[0];
      levels.push_back(group[turn % std::ssize(group)]);
      ++uses_[{axis, chosen[axis]}];
    }
    return levels;
  }

 private:
  // Among equals an option stays at its default, and another axis takes the group that it has used least.
  Index best_group(std::size_t axis, std::vector<Index> chosen) {
    std::vector<std::pair<Index, Index>> merits;
    for (Index group = 0; group < std::ssize(axes_[axis].groups); ++group) {
      chosen[axis] = group;
      Index gain = 0;
      for (Table& table : tables_) {
        if (const Index* need = table.need_of(chosen); need != nullptr && *need > 0) gain += table.total;
      }
      merits.emplace_back(gain,
                          axes_[axis].role == Axis::Role::Option && group == 0 ? 1 : -uses_[{axis, group}]);
    }
    return std::ranges::max_element(merits) - merits.begin();
  }

  const std::vector<Axis>& axes_;
  std::vector<std::size_t> order_;  // the longest axis first
  std::vector<Table> tables_;
  std::map<std::pair<std::size_t, Index>, Index> uses_;           // by axis and group
  std::map<std::tuple<std::size_t, Index, Index>, Index> turns_;  // and by dtype
};

}  // namespace

std::vector<Case> crossed_cases(const Op& op, const std::vector<Axis>& axes) {
  std::vector<Case> cases;
  Crossing crossing(axes);
  for (auto levels = crossing.next(); !levels.empty(); levels = crossing.next())
    cases.push_back(case_at(op, axes, levels));
  return cases;
}

}  // namespace kassay
