#include "kassay/reference/mla/rows.h"

#include <algorithm>

#include "kassay/reference/mla/conventions.h"

namespace kassay::mla {

RowBlocks::RowBlocks(const Scene<AttentionTaps>& scene)
    : tap_(scene.taps),
      q_(scene.problem.input("q")),
      batch_(scene.problem),
      heads_(scene.problem.dim("H")),
      causal_(scene.problem.parameters.flag("causal")),
      attention_{.kv = &scene.problem.input("kv"),
                 .width = scene.problem.dim("D"),
                 .first_value = tap_.first_value(0),
                 .values = scene.problem.dim("Dv"),
                 .scale = scene.problem.parameters.real("softmax_scale"),
                 .arithmetic = arithmetic_of(scene.problem.dtype("T"), scene.variant)},
      first_blocks_{0} {
  for (const Sequence& sequence : batch_.sequences()) {
    first_blocks_.push_back(count() + ceil_div(sequence.tokens * heads_, rows_per_block(sequence)));
  }
}

// More rows spread the cost of decoding the keys; fewer leave blocks for all threads and bound the memory.
Index RowBlocks::rows_per_block(const Sequence& sequence) const {
  const Index for_threads = std::clamp<Index>(batch_.tokens() * heads_ / 512, 1, 4) * 32;
  const Index for_memory = std::max<Index>((Index{1} << 20) / std::max<Index>(sequence.keys, 1), 4);
  return std::min(for_threads, for_memory);
}

RowBlocks::Block RowBlocks::at(Index block) const {
  const Index b = std::ranges::upper_bound(first_blocks_, block) - first_blocks_.begin() - 1;
  const Sequence& sequence = batch_.sequences()[b];
  const Index step = rows_per_block(sequence), before = (block - first_blocks_[b]) * step;
  return {sequence, sequence.first_token * heads_ + before,
          std::min(step, sequence.tokens * heads_ - before)};
}

std::vector<AttendedRow> RowBlocks::attend(const Block& block, const Partition& partition,
                                           Index split) const {
  const Sequence sequence = tap_.sequence(block.sequence);
  const Index width = attention_.width;
  const std::vector<Index> keys = tap_.keys(partition.keys_of(split, sequence.keys));

  attention::Queries queries{q_.values(block.first_row * width, block.rows * width)};
  for (const Index key : keys) queries.cache_rows.push_back(batch_.cache_row(sequence, key));
  queries.cache_rows = tap_.cache_rows(std::move(queries.cache_rows), batch_, sequence, keys);
  for (Index row = block.first_row; row < block.first_row + block.rows; ++row) {
    const Index token = row / heads_, limit = tap_.visible(sequence.visible(token, causal_), sequence, token);
    queries.visible.push_back(std::ranges::lower_bound(keys, limit) - keys.begin());
  }
  const std::vector<Index> seen = queries.visible;
  std::vector<AttendedRow> rows = attention::attend(attention_, std::move(queries));
  for (Index i = 0; i < block.rows; ++i) rows[i] = tap_.row(std::move(rows[i]), sequence, seen[i]);
  return rows;
}

}  // namespace kassay::mla
