#include "kassay/reference/cases/crossing.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>

namespace kassay {
namespace {

constexpr Index kOpen = -1;

// Which choices of one group from each of some axes have yet to meet.
struct Table {
  std::vector<std::size_t> axes;
  std::vector<Index> widths;
  std::vector<bool> needs;
  Index total = 0;

  // kOpen until all of its axes have a group, and if they have met.
  [[nodiscard]] Index need_of(const std::vector<Index>& chosen) const {
    Index at = 0;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      if (chosen[axes[i]] == kOpen || chosen[axes[i]] >= widths[i]) return kOpen;
      at = at * widths[i] + chosen[axes[i]];
    }
    return needs[at] ? at : kOpen;
  }
};

Table make_table(std::vector<std::size_t> axes, std::vector<Index> widths) {
  const Index total = std::accumulate(widths.begin(), widths.end(), Index{1}, std::multiplies());
  return {std::move(axes), std::move(widths), std::vector(total, true), total};
}

std::vector<Table> tables_for(const std::vector<Axis>& axes) {
  constexpr Index kShortPair = 10;
  const auto width = [&](std::size_t axis) { return std::ssize(axes[axis].groups); };
  const auto is_model = [&](std::size_t axis) { return axes[axis].role == Axis::Role::Model; };
  std::vector<Table> tables;
  for (std::size_t b = 0; b < axes.size(); ++b) {
    for (std::size_t a = 0; a < b; ++a) {
      tables.push_back(make_table({a, b}, {width(a), width(b)}));
      if (a > 0 && width(0) > 1 && (is_model(a) || is_model(b) || width(a) * width(b) <= kShortPair))
        tables.push_back(make_table({0, a, b}, {2, width(a), width(b)}));
    }
  }
  return tables;
}

// Greedy: each case starts from a need of the table that lacks the most, and adds the groups that help
// most.
class Crossing {
 public:
  explicit Crossing(const std::vector<Axis>& axes)
      : axes_(axes), order_(axes.size()), tables_(tables_for(axes)) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater(),
                             [&](std::size_t axis) { return axes[axis].groups.size(); });
  }

  // A level for each axis; none once all have met.
  std::vector<std::string> next() {
    const Table& neediest = *std::ranges::max_element(tables_, {}, &Table::total);
    if (neediest.total == 0) return {};
    Index need = std::find(neediest.needs.begin(), neediest.needs.end(), true) - neediest.needs.begin();
    std::vector<Index> chosen(axes_.size(), kOpen);
    for (std::size_t i = neediest.axes.size(); i-- > 0; need /= neediest.widths[i])
      chosen[neediest.axes[i]] = need % neediest.widths[i];
    for (const std::size_t axis : order_) {
      if (chosen[axis] == kOpen) chosen[axis] = best_group(axis, chosen);
    }
    for (Table& table : tables_) {
      const Index met = table.need_of(chosen);
      if (met == kOpen) continue;
      table.needs[met] = false;
      --table.total;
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
      for (const Table& table : tables_) gain += table.need_of(chosen) == kOpen ? 0 : table.total;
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
