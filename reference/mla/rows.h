// Attention for a whole batch, a block of rows at a time. A row is one head of one token.
#pragma once

#include "kassay/reference/error/attention/attention.h"
#include "kassay/reference/mla/batch.h"
#include "kassay/reference/op/known_bug.h"

namespace kassay::mla {

using attention::AttendedRow;

struct AttentionTaps {
  using Keys = std::vector<Index>;
  Tap<Index> first_value;  // the column of kv at which V begins
  Tap<Sequence> sequence;
  Tap<Keys> keys;  // of one split
  Tap<Keys, const Batch&, const Sequence&, const Keys&> cache_rows;
  Tap<Index, const Sequence&, Index> visible;    // how many keys this token sees
  Tap<AttendedRow, const Sequence&, Index> row;  // which has seen so many keys
};

class RowBlocks {
 public:
  struct Block {
    const Sequence& sequence;
    Index first_row, rows;
  };

  explicit RowBlocks(const Scene<AttentionTaps>& scene);

  [[nodiscard]] Index count() const { return first_blocks_.back(); }
  [[nodiscard]] Block at(Index block) const;
  // Over the keys of one split; by default over all.
  [[nodiscard]] std::vector<AttendedRow> attend(const Block& block, const Partition& partition = {},
                                                Index split = 0) const;

 private:
  [[nodiscard]] Index rows_per_block(const Sequence& sequence) const;

  const AttentionTaps& tap_;
  const Tensor& q_;
  Batch batch_;
  Index heads_;
  bool causal_;
  attention::Attention attention_;
  std::vector<Index> first_blocks_;  // of each sequence, then the count
};

}  // namespace kassay::mla
