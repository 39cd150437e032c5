// The formula of moe_route: from logits to the field that experts are chosen from, and from a choice to its
// weights.
#pragma once

#include <vector>

#include "kassay/reference/error/layer/choice.h"
#include "kassay/reference/error/rounding_point.h"
#include "kassay/reference/op/known_bug.h"

namespace kassay::layer {

struct RoutingTaps {
  Tap<Index> group_terms;               // how many of its best experts a group is scored by
  Tap<Value, const Value&> to_weights;  // the scores that become weights, given the biased ones
};

// A row for each token.
struct Scores {
  Value plain;   // of each expert, for its weight
  Value biased;  // of each expert, for the choice
  Value groups;
};

class Router {
 public:
  // The scene outlives it.
  explicit Router(const Scene<RoutingTaps>& scene);

  [[nodiscard]] Scores score(Index first_token, Index tokens) const;
  // False if the op defines no choice for this row, or none can be judged. `instead` then says which.
  [[nodiscard]] static bool is_ranked(const Scores& scores, Index row, Interval& instead);
  // Of a row that is ranked.
  [[nodiscard]] Field field(const Scores& scores, Index row) const;
  // The weights of experts with these `scores`, where the chosen ones have the scores `chosen`.
  [[nodiscard]] Value weigh(const Value& scores, const Value& chosen) const;

 private:
  [[nodiscard]] Value score_experts(const Value& logits, bool ratios_do) const;
  [[nodiscard]] Value score_groups(const Value& biased) const;

  const Scene<RoutingTaps>& scene_;
  Index experts_, groups_;
  Quota quota_;
  bool renormalise_;
  Value bias_;  // empty if there is none
  RoundingPoint round_score_, round_biased_, round_step_, round_weight_, round_scaled_;
};

// A kernel's ids for these tokens. One that is no expert's becomes -1.
std::vector<Index> read_ids(const Problem& problem, const Tensor& ids, Index first_token, Index tokens);

}  // namespace kassay::layer
