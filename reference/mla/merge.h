// Merging the splits of attention: out = Σ w·split_out, with w = softmax(split_lse).
#pragma once

#include "kassay/reference/op/problem.h"

namespace kassay::mla {

// The splits of one token and head that are not empty.
struct Partials {
  struct Split {
    double lse;  // base e
    std::vector<double> out;
  };
  std::vector<Split> splits;

  // -Inf if there are no splits.
  [[nodiscard]] double lse() const;
  [[nodiscard]] std::vector<double> weights() const;
};

std::vector<Behaviour> merge_bugs();
Oracle make_merge_oracle(const Problem& problem, const Variant& variant);

}  // namespace kassay::mla
