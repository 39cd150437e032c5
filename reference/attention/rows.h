// Attention for a whole batch, a block of rows at a time. A row is one head of one token.
#pragma once

#include "kassay/reference/attention/batch.h"
#include "kassay/reference/error/attention/attention.h"
#include "kassay/reference/op/known_bug.h"

namespace kassay::attention {

// What a row has attended to.
struct Sight {
  const Sequence& sequence;
  Index head;
  Index keys;  // how many
};

struct AttentionTaps {
  using Keys = std::vector<Index>;
  Tap<Index> first_value;  // the column of the cache at which V begins
  Tap<Sequence> sequence;
  Tap<Index, Index> kv_head;  // of this query head
  Tap<double> k_scale, v_scale;
  Tap<Keys> keys;  // of one split
  Tap<Keys, const Batch&, const Sequence&, const Keys&> slots;
  Tap<Span, const Sequence&, Index> visible;  // to this token
  Tap<AttendedRow, const Sight&> row;
  Tap<Interval> empty_lse;  // of a row or split that sees no key
};

// The scale of one head of a cache; 1 if the problem has no tensor of this name.
double cache_scale(const Problem& problem, const char* name, Index kv_head);
// 0 if there is none.
double soft_cap(const Problem& problem);

class RowBlocks {
 public:
  // Its rows read one head of one sequence's cache.
  struct Block {
    const Sequence& sequence;
    Index kv_head;
    std::vector<Index> rows;  // of q, ascending
  };

  explicit RowBlocks(const Scene<AttentionTaps>& scene);

  [[nodiscard]] Index count() const { return first_blocks_.back(); }
  [[nodiscard]] Block at(Index block) const;
  // Over the keys of one split; by default over all.
  [[nodiscard]] std::vector<AttendedRow> attend(const Block& block, const Partition& partition = {},
                                                Index split = 0) const;

 private:
  [[nodiscard]] Index rows_per_block(const Sequence& sequence) const;
  [[nodiscard]] Attention attention_for(Index kv_head) const;
  [[nodiscard]] std::vector<AttendedRow> attend_to(const std::vector<Index>& keys, const Block& block) const;

  const Problem& problem_;
  const AttentionTaps& tap_;
  Batch batch_;
  Arithmetic arithmetic_;
  std::vector<Index> first_blocks_;  // of each sequence, then the count
};

}  // namespace kassay::attention
