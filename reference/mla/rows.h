// Attention for a whole batch, a block of rows at a time. A row is one head of one token.
#pragma once

#include "kassay/reference/mla/attention.h"
#include "kassay/reference/mla/batch.h"

namespace kassay::mla {

class RowBlocks {
 public:
  struct Block {
    const Sequence& sequence;
    Index first_row, rows;
  };

  // Applies the variant's known bugs too.
  RowBlocks(const Problem& problem, const Variant& variant);

  [[nodiscard]] Index count() const { return first_blocks_.back(); }
  [[nodiscard]] Block at(Index block) const;
  // Over the keys of one split; by default over all.
  [[nodiscard]] std::vector<AttendedRow> attend(const Block& block, const Partition& partition = {},
                                                Index split = 0) const;

 private:
  [[nodiscard]] Index rows_per_block(const Sequence& sequence) const;
  [[nodiscard]] Index keys_read(const Sequence& sequence) const;
  [[nodiscard]] Index visible(const Sequence& sequence, Index token) const;
  void apply_result_bugs(const Sequence& sequence, Index visible, AttendedRow& row) const;

  const Problem& problem_;
  const Variant& variant_;
  Batch batch_;
  Index heads_;
  bool causal_;
  Attention attention_;
  std::vector<Index> first_blocks_;  // of each sequence, then the count
};

// Those of the attention ops that no change of a parameter explains.
std::vector<Behaviour> attention_bugs();

}  // namespace kassay::mla
