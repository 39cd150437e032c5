// The results of attention over disjoint sets of keys, and their merge in exact arithmetic.
#pragma once

#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay::attention {

// The flat index in split_lse of one split of a row.
Index split_index(const Problem& problem, Index row, Index split);

// The splits of one row that are not empty.
struct Partials {
  explicit Partials(Index columns) : width(columns) {}
  // `at` is the split's split_index.
  void add(double lse, const Tensor& split_out, Index at);

  // -Inf if there are no splits.
  [[nodiscard]] double total() const;
  [[nodiscard]] std::vector<double> weights() const;
  [[nodiscard]] std::vector<double> merged() const;

  Index width;
  std::vector<double> lses;    // base e
  std::vector<double> values;  // [splits, width]
};

}  // namespace kassay::attention
