#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>

#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/mla/batch.h"
#include "kassay/reference/mla/inputs.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::mla {
namespace {

constexpr Index kMostPages = Index{1} << 24;

// Page 0 is unused, and so are `spare` pages in the middle. The others are dealt out in shuffled order.
struct Layout {
  explicit Layout(const CaseBuilder& b) : page_size(b.setting("page")), spare(b.setting("spare")) {
    std::vector<Index> q = b.values().integers("q"), kv = b.values().integers("kv");
    if (q.size() == 1) q.assign(kv.size(), Index{q.front()});
    if (kv.size() == 1) kv.assign(q.size(), Index{kv.front()});
    if (q.size() != kv.size()) {
      throw InputError(fmt::format("q lists {} sequences, but kv lists {}", q.size(), kv.size()));
    }
    for (std::size_t i = 0; i < q.size(); ++i) {
      sequences.push_back({tokens, q[i], entries, kv[i]});
      tokens += q[i];
      entries += ceil_div(kv[i], page_size);
    }
    if (entries > kMostPages) {
      throw InputError(
          fmt::format("the case is too large: it has {} pages, and the limit is {}", entries, kMostPages));
    }
    entry_in_slot = b.structure("pages").permutation(entries);
  }

  [[nodiscard]] Index pages() const { return 1 + entries + spare; }

  [[nodiscard]] std::vector<Index> page_indices() const {
    std::vector<Index> indices(entries);
    for (Index slot = 0; slot < entries; ++slot) {
      indices[entry_in_slot[slot]] = 1 + slot + (slot < entries / 2 ? 0 : spare);
    }
    return indices;
  }

  // Of kv_page_indices; -1 for an unused page.
  [[nodiscard]] Index entry_of(Index page) const {
    if (page <= entries / 2) return page == 0 ? -1 : entry_in_slot[page - 1];
    return page <= entries / 2 + spare ? -1 : entry_in_slot[page - 1 - spare];
  }

  [[nodiscard]] Index sequence_with(Index Sequence::*first, Index position) const {
    return std::ranges::upper_bound(sequences, position, {}, first) - sequences.begin() - 1;
  }

  Index page_size, spare, tokens = 0, entries = 0;
  std::vector<Sequence> sequences;
  std::vector<Index> entry_in_slot;
};

// The rows of q and kv under each pattern. Several steer the scores through the last column.
class Rows {
 public:
  explicit Rows(const CaseBuilder& b)
      : layout(b),
        pattern_(b.pattern()),
        queries_(b.random("q")),
        keys_(b.random("kv")),
        choices_(b.random("choices")),
        heads_(b.setting("heads")),
        width_(b.setting("dim")),
        values_(b.setting("v_dim")),
        scale_(b.values().real("softmax_scale")),
        causal_(b.values().flag("causal")),
        largest_exponent_(b.dtype("T") == DType::F16 ? 13 : 100) {}

  void cache_row(Index row, std::span<double> k) const {
    const Index entry = layout.entry_of(row / layout.page_size);
    if (entry < 0) return;
    const Index b = layout.sequence_with(&Sequence::first_entry, entry);
    key(b, (entry - layout.sequences[b].first_entry) * layout.page_size + row % layout.page_size, k);
  }

  void query_row(Index row, std::span<double> q) const {
    const Index b = layout.sequence_with(&Sequence::first_token, row / heads_);
    draw(queries_.fork(row), q);
    if (pattern_ == "needle") aim(b, row, q);
    if (pattern_ == "flat") multiply(q, power_of_two(-8 - row % 5));
    if (pattern_ == "magnitudes") multiply(q, 1 / magnitude(b));
    if (pattern_ == "sink") q.back() = static_cast<double>(5 - row % 4);
    if (pattern_ == "ramp") q.back() = (row % 2 == 0 ? 1 : -1) * power_of_two(row / 2 % 4 * 2 - 3);
    if (pattern_ == "extreme") {
      multiply(q, 4);
      q.back() = row % 2 == 0 ? -384 : 384;
    }
    if (pattern_ == "specials" && row % 7 == 3) q[choices_.below(row, width_)] = kNaN;
  }

  const Layout layout;

 private:
  static void draw(Random random, std::span<double> row) {
    for (Index c = 0; c < std::ssize(row); ++c) row[c] = random.normal(c);
  }
  static void multiply(std::span<double> row, double factor) {
    for (double& value : row) value *= factor;
  }
  // Both ends of the range come first.
  [[nodiscard]] double magnitude(Index b) const {
    const Index inner = choices_.below(b, 2 * largest_exponent_) - largest_exponent_;
    return power_of_two(b == 0 ? largest_exponent_ : b == 1 ? -largest_exponent_ : inner);
  }

  void key(Index b, Index position, std::span<double> k) const {
    const Random random = keys_.fork(b);
    const Index keys = layout.sequences[b].keys;
    draw(random.fork(pattern_ == "repeated" ? random.below(~position, 1 + b % 3) : position), k);
    if (pattern_ == "constant") draw(random.fork(-1), k.first(values_));
    if (pattern_ == "magnitudes") multiply(k, magnitude(b));
    if (pattern_ == "extreme") k.back() = 320;
    if (pattern_ == "flat" || pattern_ == "shifted") {
      for (double& value : k) value += 2;
    }
    if (pattern_ == "sink") {
      // Real sinks come first and have small values; every other sequence has its sink elsewhere.
      const bool sink = position == (b % 2 == 0 ? 0 : keys / 2);
      if (sink) multiply(k, 0x1p-6);
      k.back() = sink ? 4 / scale_ : 0;
    }
    if (pattern_ == "ramp") {
      const double progress = static_cast<double>(2 * position - keys) / static_cast<double>(keys);
      for (double& value : k) value += progress;
      k.back() = 12 * progress / scale_;
    }
    if (pattern_ == "specials" && b % 2 == 1 && position == keys - 1) {
      k[choices_.below(~b, width_)] = b % 4 == 1 ? kNaN : kInfinity;
    }
  }

  // The last key that the row sees, the first, or one on either side of a page, tile or split edge.
  [[nodiscard]] Index needle(Index row, Index visible) const {
    const Index turn = (row / heads_ + row % heads_) % 8;
    const Index last_page = (visible - 1) / layout.page_size * layout.page_size;
    if (turn < 3) return turn == 0 ? visible - 1 : turn == 1 ? 0 : last_page;
    const Random random = choices_.fork(row);
    const std::array<Index, 7> granules{
        layout.page_size, 1, 16, 32, 64, 128, ceil_div(visible, 2 + random.below(0, 7))};
    const Index granule = granules[random.below(1, std::ssize(granules))];
    return std::clamp<Index>(random.below(2, visible / granule + 1) * granule - random.below(3, 2), 0,
                             visible - 1);
  }

  // The needle scores about 12, and the first key that the row may not see about 16.
  void aim(Index b, Index row, std::span<double> q) const {
    const Sequence& sequence = layout.sequences[b];
    const Index visible = sequence.visible(row / heads_, causal_);
    multiply(q, 0.125);
    std::vector<double> k(width_);
    const auto attract = [&](Index owner, Index position, double score) {
      key(owner, position, k);
      for (Index c = 0; c < width_; ++c) q[c] += k[c] * score / (scale_ * static_cast<double>(width_));
    };
    if (visible > 0) attract(b, needle(row, visible), 12);
    if (visible < sequence.keys) {
      attract(b, visible, 16);
    } else if (b + 1 < std::ssize(layout.sequences)) {
      attract(b + 1, 0, 16);
    }
  }

  std::string pattern_;
  Random queries_, keys_, choices_;
  Index heads_, width_, values_;
  double scale_;
  bool causal_;
  Index largest_exponent_;
};

using RowMaker = void (Rows::*)(Index, std::span<double>) const;

Generator by_rows(std::shared_ptr<const Rows> rows, RowMaker make, Index width) {
  return [rows = std::move(rows), make, width](Index first, std::span<double> values) {
    std::vector<double> row(width);
    for (Index done = 0; done < std::ssize(values);) {
      const Index column = (first + done) % width,
                  count = std::min(width - column, std::ssize(values) - done);
      ((*rows).*make)((first + done) / width, row);
      std::copy_n(row.begin() + column, count, values.begin() + done);
      done += count;
    }
  };
}

void generate(CaseBuilder& b) {
  const Index width = b.setting("dim");
  // 1/√192 at 576, as in DeepSeek, so that a kernel that assumes 1/√D fails.
  b.default_parameter("softmax_scale", round_to(DType::F32, std::sqrt(3 / static_cast<double>(width))));
  b.default_parameter("v_dim", static_cast<double>(std::min<Index>(width - width / 9, 512)));
  if (b.setting("v_dim") > width) {
    throw InputError(fmt::format("v_dim is {}, but dim is only {}", b.setting("v_dim"), width));
  }
  const auto rows = std::make_shared<const Rows>(b);
  const Layout& layout = rows->layout;
  b.dim("tokens", layout.tokens);
  b.dim("H", b.setting("heads"));
  b.dim("D", width);
  b.dim("pages", layout.pages());
  b.dim("page_size", layout.page_size);
  b.dim("B", std::ssize(layout.sequences));
  b.dim("entries", layout.entries);

  std::vector<Index> qo_indptr, kv_indptr, last_lens;
  for (const Sequence& sequence : layout.sequences) {
    qo_indptr.push_back(sequence.first_token);
    kv_indptr.push_back(sequence.first_entry);
    last_lens.push_back(sequence.keys == 0 ? 0 : (sequence.keys - 1) % layout.page_size + 1);
  }
  qo_indptr.push_back(layout.tokens);
  kv_indptr.push_back(layout.entries);
  b.fill("q", by_rows(rows, &Rows::query_row, width));
  b.fill("kv", by_rows(rows, &Rows::cache_row, width));
  b.fill("qo_indptr", std::move(qo_indptr));
  b.fill("kv_indptr", std::move(kv_indptr));
  b.fill("kv_page_indices", layout.page_indices());
  b.fill("kv_last_page_lens", std::move(last_lens));
}

}  // namespace

void add_attention_inputs(Op& op, const std::string& default_tokens) {
  op.settings = {
      integer_knob("heads", "16", "Query heads.", 1, 0x1p20),
      integers_knob("q", default_tokens,
                    "Query tokens of each sequence, as in 1+4 or 2x64; one number serves all."),
      integers_knob("kv", "200", "Keys of each sequence, the query tokens' own included."),
      integer_knob("page", "64", "Keys in a page.", 1, 0x1p24),
      integer_knob("dim", "576",
                   "D, the width of a row of q and kv. v_dim is then 8/9 of it, and at most 512.", 1, 4096),
      integer_knob("spare", "2", "Unused pages between the lower half of those in use and the upper.", 0,
                   0x1p30)};
  if (op.find_tensor("split_out") != nullptr)
    op.settings.push_back(integer_knob("splits", "4", "S.", 1, 0x1p17));
  op.patterns = {
      {"normal", "Normal values; scores have a deviation of 1.7."},
      {"needle",
       "Each row attends to one key at an edge, and the first key that it may not see scores higher."},
      {"sink", "One key with small values scores 8 to 20 above all others."},
      {"shifted", "Values have a mean of 2, so that an output averages their noise away but keeps a bias."},
      {"repeated", "Each sequence repeats one to three keys."},
      {"constant", "All keys of a sequence have the same values."},
      {"flat", "All scores are nearly equal, and the values have a mean of 2."},
      {"ramp", "Scores rise or fall by 3 to 192 along the sequence, and the values drift.", "range"},
      {"extreme", "Every q·k of a row is near -120,000, or near 120,000.", "range"},
      {"magnitudes", "Each sequence's kv has its own power of two, and its q the reciprocal.", "range"},
      {"specials", "NaN in some rows of q; NaN or Inf in the last key of some sequences.", "specials"}};
  op.generate = generate;
}

}  // namespace kassay::mla
