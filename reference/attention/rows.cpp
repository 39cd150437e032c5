#include "kassay/reference/attention/rows.h"

#include <algorithm>
#include <map>

#include "kassay/reference/attention/conventions.h"

namespace kassay::attention {

double cache_scale(const Problem& problem, const char* name, Index kv_head) {
  if (!problem.has(name)) return 1;
  const Tensor& scales = problem.input(name);
  return scales.at(scales.size() == 1 ? 0 : kv_head);
}

double soft_cap(const Problem& problem) {
  return problem.parameters.has("softcap") ? problem.parameters.real("softcap") : 0;
}

RowBlocks::RowBlocks(const Scene<AttentionTaps>& scene)
    : problem_(scene.problem),
      tap_(scene.taps),
      batch_(problem_),
      arithmetic_(arithmetic_of(problem_.dtype("T"), scene.variant)),
      first_blocks_{0} {
  for (const Sequence& sequence : batch_.sequences()) {
    const Index of_each_head = ceil_div(sequence.tokens * batch_.group(), rows_per_block(sequence));
    first_blocks_.push_back(count() + batch_.kv_heads() * of_each_head);
  }
}

// More rows spread the cost of decoding the keys; fewer leave blocks for all threads and bound the memory.
Index RowBlocks::rows_per_block(const Sequence& sequence) const {
  const Index for_threads = std::clamp<Index>(batch_.tokens() * batch_.heads() / 512, 1, 4) * 32;
  const Index for_memory = std::max<Index>((Index{1} << 20) / std::max<Index>(sequence.keys, 1), 4);
  return std::min(for_threads, for_memory);
}

RowBlocks::Block RowBlocks::at(Index block) const {
  const Index b = std::ranges::upper_bound(first_blocks_, block) - first_blocks_.begin() - 1;
  const Sequence& sequence = batch_.sequences()[b];
  const Index rows = sequence.tokens * batch_.group(), step = rows_per_block(sequence);
  const Index number = block - first_blocks_[b], of_each_head = ceil_div(rows, step);
  Block result{sequence, number / of_each_head};
  const Index first = number % of_each_head * step;
  for (Index i = first; i < std::min(first + step, rows); ++i)
    result.rows.push_back(batch_.query_row(sequence, result.kv_head, i));
  return result;
}

Attention RowBlocks::attention_for(Index kv_head) const {
  // With more, or with rows as wide as MLA's, the bias test resolves well under 1% as it is.
  constexpr Index kFewRows = 32;
  const CacheNames names = cache_names(*problem_.op);
  const auto cache = [&](const char* name, double scale) {
    const Tensor& tensor = problem_.input(name);
    return Cache{&tensor, tensor.shape().back(), scale};
  };
  return {.k = cache(names.k, tap_.k_scale(cache_scale(problem_, names.k_scale, kv_head))),
          .v = cache(names.v, tap_.v_scale(cache_scale(problem_, names.v_scale, kv_head))),
          .first_value = tap_.first_value(0),
          .values = problem_.dim("Dv"),
          .scale = problem_.parameters.real("softmax_scale"),
          .cap = soft_cap(problem_),
          .arithmetic = arithmetic_,
          .measures_alignment = !is_latent(*problem_.op) && batch_.tokens() * batch_.heads() <= kFewRows};
}

std::vector<AttendedRow> RowBlocks::attend(const Block& block, const Partition& partition,
                                           Index split) const {
  const Sequence sequence = tap_.sequence(block.sequence);
  const std::vector<Index> keys = tap_.keys(partition.keys_of(split, sequence.keys));
  // All rows read the block's head, unless a bug is planted.
  std::map<Index, std::vector<Index>> readers;
  for (const Index row : block.rows)
    readers[tap_.kv_head(block.kv_head, batch_.query_in(row).head)].push_back(row);
  std::vector<AttendedRow> results(block.rows.size());
  for (const auto& [kv_head, rows] : readers) {
    std::vector<AttendedRow> attended = attend_to(keys, {sequence, kv_head, rows});
    for (std::size_t i = 0; i < rows.size(); ++i)
      results[std::ranges::lower_bound(block.rows, rows[i]) - block.rows.begin()] = std::move(attended[i]);
  }
  return results;
}

std::vector<AttendedRow> RowBlocks::attend_to(const std::vector<Index>& keys, const Block& block) const {
  const Sequence& sequence = block.sequence;
  const Tensor& q = problem_.input("q");
  const Tensor* sinks = problem_.has("sinks") ? &problem_.input("sinks") : nullptr;
  const Index depth = q.shape().back();

  Queries queries{std::vector<double>(block.rows.size() * depth)};
  for (const Index key : keys) queries.cache_rows.push_back(batch_.slot(sequence, key));
  queries.cache_rows = tap_.slots(std::move(queries.cache_rows), batch_, sequence, keys);
  for (Index& row : queries.cache_rows) row = batch_.cache_row(row, block.kv_head);

  const auto keys_before = [&](Index key) { return std::ranges::lower_bound(keys, key) - keys.begin(); };
  std::vector<Sight> sights;
  for (const Index row : block.rows) {
    const auto [token, head] = batch_.query_in(row);
    q.read(row * depth, std::span(queries.q).subspan(sights.size() * depth, depth));
    const Span limits = tap_.visible(sequence.visible(token, batch_.mask()), sequence, token);
    const Span seen{keys_before(std::min(limits.begin, limits.end)), keys_before(limits.end)};
    queries.visible.push_back(seen);
    if (sinks != nullptr) queries.sinks.push_back(sinks->at(head));
    sights.push_back({sequence, head, seen.end - seen.begin});
  }
  std::vector<AttendedRow> rows = attention::attend(attention_for(block.kv_head), std::move(queries));
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = tap_.row(std::move(rows[i]), sights[i]);
  return rows;
}

}  // namespace kassay::attention
