// The best few of a row of uncertain keys, from the best few of its groups. The legal choices are a family of
// sets, which no interval can express.
#pragma once

#include <span>
#include <vector>

#include "kassay/reference/error/value.h"

namespace kassay::layer {

struct Quota {
  Index count = 1;              // keys to choose
  Index groups = 1;             // groups to keep
  double dropped = -kInfinity;  // what the keys of the other groups become
};

struct Choice {
  std::vector<Index> ids;
  std::vector<Index> groups;  // those kept, the best first
};

// A choice is legal if some values inside the intervals put it on top. Of equal values either may win.
class Field {
 public:
  // Each group is a run of as many keys. No interval is NaN, and the kept groups have `count` keys or more.
  Field(std::vector<Interval> keys, std::vector<Interval> group_keys, Quota quota);

  [[nodiscard]] Interval key(Index id) const { return keys_[id]; }
  [[nodiscard]] Interval group_key(Index group) const { return group_keys_[group]; }
  [[nodiscard]] Index group_of(Index id) const { return id / group_size_; }

  // In any order. They may repeat, or be out of range.
  [[nodiscard]] bool allows(std::span<const Index> ids) const;
  // By the centres: the best first, and of equals the lowest id.
  [[nodiscard]] Choice best() const;
  // A legal choice that gives `ids` the benefit of every doubt. Those that it keeps stay in their places.
  [[nodiscard]] Choice nearest(std::span<const Index> ids) const;
  // Every id of every legal choice, in ascending order. Where groups are in doubt there may be more.
  [[nodiscard]] std::vector<Index> candidates() const;

 private:
  // What the chosen keys of one group can reach, and what the others must.
  struct Standing {
    double weakest_in = kInfinity, strongest_out = -kInfinity;
    Index chosen = 0;
  };

  [[nodiscard]] bool is_id(Index id) const { return id >= 0 && id < std::ssize(keys_); }
  [[nodiscard]] bool allows_cut(const std::vector<Standing>& standings, double cut) const;
  template <class KeyAt, class GroupKeyAt>
  [[nodiscard]] Choice choose(KeyAt key_at, GroupKeyAt group_key_at) const;

  std::vector<Interval> keys_, group_keys_;
  Quota quota_;
  Index group_size_;
};

}  // namespace kassay::layer
