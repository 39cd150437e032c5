#include "kassay/reference/mla/rows.h"

#include <algorithm>

#include "kassay/reference/mla/lse.h"

namespace kassay::mla {

std::vector<Behaviour> attention_bugs() {
  return {
      {"last-key-dropped", "Matches if the last key of each sequence is left out."},
      {"first-key-dropped", "Matches if the first key of each sequence is left out."},
      {"partial-page-dropped", "Matches if a partly filled last page is left out."},
      {"unused-cache-leaks",
       "Matches if unused cache gets in, as from the rest of a last page: its NaN is read as keys, or "
       "multiplied by zero."},
      {"last-page-full", "Matches if kv_last_page_lens is ignored and the last page is taken as full."},
      {"pages-in-order", "Matches if kv_page_indices is ignored after each sequence's first page."},
      {"causal-top-left", "Matches if the causal mask is anchored top left, not bottom right."},
      {"causal-one-more", "Matches if the causal mask lets each token see one key too many."},
      {"causal-one-less", "Matches if the causal mask hides each token's own key."},
      {"rope-ignored", "Matches if the scores leave out the columns past v_dim, the rotary part."},
      {"values-last", "Matches if V is the last v_dim columns of kv, not the first."},
      {"empty-row-nan", "Matches if a row with no keys gives NaN, from 0/0 or -Inf minus -Inf."},
      {"empty-lse-zero", "Matches if a row or split with no keys is given an LSE of 0."},
      {"no-maximum", "Matches if no maximum is subtracted before exp, which then overflows or underflows."},
      {"finite-mask", "Matches if a row whose raw scores are all below -50,000 counts as masked."},
      {"not-normalised", "Matches if the output is not divided by the sum of the weights."},
      {"lse-is-maximum", "Matches if the LSE is the largest score alone."},
      {"lse-16-bit", "Matches if the LSE is rounded to 16 bits."}};
}

RowBlocks::RowBlocks(const Problem& problem, const Variant& variant)
    : problem_(problem),
      variant_(variant),
      batch_(problem),
      heads_(problem.dim("H")),
      causal_(problem.parameters.flag("causal")),
      attention_{.kv = &problem.input("kv"),
                 .width = problem.dim("D"),
                 .first_value = variant.is("values-last") ? problem.dim("D") - problem.dim("Dv") : 0,
                 .values = problem.dim("Dv"),
                 .scale = problem.parameters.real("softmax_scale"),
                 .arithmetic = Arithmetic(problem.dtype("T"), variant)},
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

Index RowBlocks::keys_read(const Sequence& sequence) const {
  const Index page = batch_.page_size();
  // Under a mask this bug would mimic a shifted one.
  const bool full = variant_.is("last-page-full") && (sequence.tokens == 1 || !causal_);
  return full ? ceil_div(sequence.keys, page) * page : sequence.keys;
}

Index RowBlocks::visible(const Sequence& sequence, Index token) const {
  Sequence read = sequence;
  read.keys = keys_read(sequence);
  Index count = read.visible(token, causal_);
  if (causal_ && variant_.is("causal-top-left")) count = token - sequence.first_token + 1;
  if (causal_ && variant_.is("causal-one-more")) count = read.visible(token + 1, true);
  if (causal_ && variant_.is("causal-one-less")) count = read.visible(token - 1, true);
  if (variant_.is("last-key-dropped")) count = std::min(count, read.keys - 1);
  if (variant_.is("partial-page-dropped"))
    count = std::min(count, read.keys - read.keys % batch_.page_size());
  return std::clamp<Index>(count, 0, read.keys);
}

std::vector<AttendedRow> RowBlocks::attend(const Block& block, const Partition& partition,
                                           Index split) const {
  const Sequence& sequence = block.sequence;
  const Index width = attention_.width;
  std::vector<Index> keys = partition.keys_of(split, keys_read(sequence));
  if (variant_.is("first-key-dropped")) std::erase(keys, 0);

  Queries queries{problem_.input("q").values(block.first_row * width, block.rows * width)};
  const bool in_order = variant_.is("pages-in-order");
  for (const Index key : keys) {
    queries.cache_rows.push_back(in_order
                                     ? (batch_.cache_row(sequence, 0) + key) % (attention_.kv->size() / width)
                                     : batch_.cache_row(sequence, key));
  }
  for (Index i = 0; i < block.rows; ++i) {
    const Index limit = visible(sequence, (block.first_row + i) / heads_);
    queries.visible.push_back(std::ranges::lower_bound(keys, limit) - keys.begin());
    if (variant_.is("rope-ignored")) {
      std::fill_n(queries.q.begin() + i * width + attention_.values, width - attention_.values, 0);
    }
  }
  const std::vector<Index> seen = queries.visible;
  std::vector<AttendedRow> rows = mla::attend(attention_, std::move(queries));
  if (variant_.switches.empty()) return rows;
  for (Index i = 0; i < block.rows; ++i) apply_result_bugs(sequence, seen[i], rows[i]);
  return rows;
}

void RowBlocks::apply_result_bugs(const Sequence& sequence, Index visible, AttendedRow& row) const {
  // Kernels differ in what becomes of the LSE.
  const auto spoil = [&row](Interval answer) {
    row.out.fill([answer = or_nan(answer)](Index) { return answer; });
    row.lse = anything();
  };
  if (variant_.is("unused-cache-leaks") && sequence.keys % batch_.page_size() != 0) {
    // Early rows of a long prefill may never reach the last page.
    spoil(visible + batch_.page_size() <= sequence.keys ? anything() : kMustBeNaN);
  }
  if (variant_.is("empty-row-nan") && visible == 0) spoil(kMustBeNaN);
  if (visible == 0 || !std::isfinite(row.lse.exact + row.lse.hi)) return;
  const double log_sum = row.lse.exact - row.top;
  if (variant_.is("lse-is-maximum")) row.lse = row.lse + exactly(-log_sum);
  if (variant_.is("not-normalised")) {
    const double sum = std::exp(log_sum);
    row.out.fill([&](Index c) { return row.out[c] * sum; });
    for (double& sigma : row.sigma) sigma *= sum;
  }
  if (variant_.is("no-maximum") && leaves_exp_range(row.top)) spoil(without_maximum(row.top));
  if (variant_.is("finite-mask") && row.top < -5e4 * attention_.scale) spoil(exactly(0));
  if (variant_.is("lse-16-bit")) row.lse = rounded(row.lse, Rounder(problem_.dtype("T")));
}

}  // namespace kassay::mla
