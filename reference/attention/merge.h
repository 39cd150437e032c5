// Merging the splits of attention: out = Σ w·split_out, with w = softmax(split_lse).
#pragma once

#include "kassay/reference/attention/partials.h"
#include "kassay/reference/error/value.h"
#include "kassay/reference/op/known_bug.h"

namespace kassay::attention {

struct MergedRow {
  Value out;
  Interval lse;  // base e; -Inf if every split is empty
};

struct MergeTaps {
  Tap<Index> splits;  // how many of a token's splits are read
  Tap<Value> weights;
  Tap<MergedRow, Index> row;  // and its number
};

// One split of one row. attention_merge has two, a and b.
struct Split {
  double lse;
  const Tensor& values;
  Index row;  // of `values`
};
Split split_of(const Problem& problem, Index row, Index split);

// How many of the splits of a row's token have been written.
Index written_splits(const Problem& problem, Index row);
// Whether this value of split_lse marks a split as empty.
bool marks_empty(const Problem& problem, double lse);

Oracle make_merge_oracle(const Scene<MergeTaps>& scene);

}  // namespace kassay::attention
