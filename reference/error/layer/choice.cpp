#include "kassay/reference/error/layer/choice.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace kassay::layer {
namespace {

// A value, and what decides between equal ones.
using Merit = std::pair<double, bool>;

// The places of the `count` largest, the largest first, and of equals the lowest.
std::vector<Index> leaders(const std::vector<Merit>& merits, Index count) {
  std::vector<Index> order(merits.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + count, order.end(),
                    [&](Index a, Index b) { return merits[a] != merits[b] ? merits[a] > merits[b] : a < b; });
  order.resize(count);
  return order;
}

// Ranks count from 1. -Inf if there are too few.
double at_rank(std::vector<double> values, Index rank) {
  if (rank > std::ssize(values)) return -kInfinity;
  std::nth_element(values.begin(), values.begin() + rank - 1, values.end(), std::greater());
  return values[rank - 1];
}

}  // namespace

Field::Field(std::vector<Interval> keys, std::vector<Interval> group_keys, Quota quota)
    : keys_(std::move(keys)),
      group_keys_(std::move(group_keys)),
      quota_(quota),
      group_size_(std::ssize(keys_) / std::ssize(group_keys_)) {}

// Whether the chosen keys may all be at `cut` or above, and the others at it or below.
bool Field::allows_cut(const std::vector<Standing>& standings, double cut) const {
  const auto groups_may_part_at = [&](const Interval& pivot) {
    Index must = 0, may = 0;
    for (Index g = 0; g < std::ssize(standings); ++g) {
      const auto [weakest_in, strongest_out, chosen] = standings[g];
      const bool may_stay = group_keys_[g].hi >= pivot.hi && weakest_in >= cut && strongest_out <= cut;
      const bool may_go = group_keys_[g].lo <= pivot.hi && (chosen == 0 || quota_.dropped >= cut) &&
                          (chosen == group_size_ || quota_.dropped <= cut);
      if (!may_stay && !may_go) return false;
      must += Index{!may_go};
      may += Index{may_stay};
    }
    return must <= quota_.groups && quota_.groups <= may;
  };
  return std::ranges::any_of(group_keys_, groups_may_part_at);
}

bool Field::allows(std::span<const Index> ids) const {
  std::vector<bool> is_chosen(keys_.size());
  for (const Index id : ids) {
    if (!is_id(id) || is_chosen[id]) return false;
    is_chosen[id] = true;
  }
  std::vector<Standing> standings(group_keys_.size());
  for (Index id = 0; id < std::ssize(keys_); ++id) {
    Standing& standing = standings[group_of(id)];
    if (is_chosen[id]) {
      standing.weakest_in = at_most(standing.weakest_in, keys_[id].hi);
      ++standing.chosen;
    } else {
      standing.strongest_out = at_least(standing.strongest_out, keys_[id].lo);
    }
  }
  // If any cut will do, so will the most that the weakest of the chosen can be.
  const auto cuts = [&](const Standing& s) { return s.chosen > 0 && allows_cut(standings, s.weakest_in); };
  return std::ranges::any_of(standings, cuts) || allows_cut(standings, quota_.dropped);
}

template <class KeyAt, class GroupKeyAt>
Choice Field::choose(KeyAt key_at, GroupKeyAt group_key_at) const {
  std::vector<Merit> merits(group_keys_.size());
  for (Index g = 0; g < std::ssize(merits); ++g) merits[g] = group_key_at(g);
  Choice choice{{}, leaders(merits, quota_.groups)};
  merits.assign(keys_.size(), {quota_.dropped, false});
  for (const Index g : choice.groups) {
    for (Index id = g * group_size_; id < (g + 1) * group_size_; ++id) merits[id] = key_at(id);
  }
  choice.ids = leaders(merits, quota_.count);
  return choice;
}

Choice Field::best() const {
  return choose(
      [&](Index id) {
        return Merit{keys_[id].exact, true};
      },
      [&](Index g) {
        return Merit{group_keys_[g].exact, true};
      });
}

Choice Field::nearest(std::span<const Index> ids) const {
  std::vector<bool> is_chosen(keys_.size()), is_used(group_keys_.size());
  for (const Index id : ids) {
    if (is_id(id)) is_chosen[id] = is_used[group_of(id)] = true;
  }
  const auto favoured = [](Interval x, bool wanted) { return Merit{wanted ? x.hi : x.lo, wanted}; };
  Choice choice = choose([&](Index id) { return favoured(keys_[id], is_chosen[id]); },
                         [&](Index g) { return favoured(group_keys_[g], is_used[g]); });
  std::vector<Index> missing = std::exchange(choice.ids, {ids.begin(), ids.end()});
  for (Index& id : choice.ids) {
    if (std::erase(missing, id) == 0) id = -1;
  }
  auto next = missing.begin();
  for (Index& id : choice.ids) {
    if (id < 0) id = *next++;
  }
  return choice;
}

std::vector<Index> Field::candidates() const {
  std::vector<double> lows, highs, floors;
  for (const Interval& group : group_keys_) {
    lows.push_back(group.lo);
    highs.push_back(group.hi);
  }
  const double to_enter = at_rank(lows, quota_.groups), to_be_safe = at_rank(highs, quota_.groups + 1);
  const auto is_safe = [&](Index id) { return group_keys_[group_of(id)].lo > to_be_safe; };
  for (Index id = 0; id < std::ssize(keys_); ++id) {
    if (is_safe(id)) floors.push_back(keys_[id].lo);
  }
  const double cut = at_rank(std::move(floors), quota_.count);
  std::vector<Index> ids;
  for (Index id = 0; id < std::ssize(keys_); ++id) {
    const bool if_kept = group_keys_[group_of(id)].hi >= to_enter && keys_[id].hi >= cut;
    const bool if_dropped = !is_safe(id) && quota_.dropped >= cut;
    if (if_kept || if_dropped) ids.push_back(id);
  }
  return ids;
}

}  // namespace kassay::layer
