#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "kassay/reference/attention/batch.h"
#include "kassay/reference/attention/inputs.h"
#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::attention {
namespace {

constexpr Index kMostPages = Index{1} << 24;

Index setting_or(const CaseBuilder& b, const char* name, Index fallback) {
  return b.values().has(name) ? b.setting(name) : fallback;
}

// Page 0 is unused unless page_zero=1, and so are `spare` pages in the middle. The others are dealt out in
// shuffled order. Where keys lie in slots, each is a page of its own.
struct Layout {
  explicit Layout(const CaseBuilder& b)
      : paging(paging_of(b.op())),
        page_size(paging == Paging::None    ? std::max<Index>(b.setting("kv"), 1)
                  : paging == Paging::Slots ? 1
                                            : b.setting("page")),
        first_page(1 - setting_or(b, "page_zero", 0)),
        spare(setting_or(b, "spare", 0)) {
    std::vector<Index> q = paging == Paging::Slots ? std::vector<Index>{1} : b.values().integers("q");
    std::vector<Index> kv = b.values().integers("kv");
    if (paging == Paging::None) q.assign(b.setting("batch"), Index{q.front()});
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
    require_few_pages(entries);
    entry_in_slot = b.structure("pages").permutation(entries);
  }

  static void require_few_pages(Index pages) {
    if (pages <= kMostPages) return;
    throw InputError(
        fmt::format("the case is too large: it has {} pages, and the limit is {}", pages, kMostPages));
  }

  [[nodiscard]] Index pages() const { return first_page + entries + spare; }
  [[nodiscard]] Index longest() const { return std::ranges::max(sequences, {}, &Sequence::keys).keys; }

  [[nodiscard]] std::vector<Index> page_indices() const {
    std::vector<Index> indices(entries);
    for (Index slot = 0; slot < entries; ++slot) {
      indices[entry_in_slot[slot]] = first_page + slot + (slot < entries / 2 ? 0 : spare);
    }
    return indices;
  }

  // Of page_indices(); -1 for an unused page.
  [[nodiscard]] Index entry_of(Index page) const {
    const Index slot = page - first_page;
    if (slot < entries / 2) return slot < 0 ? -1 : entry_in_slot[slot];
    return slot < entries / 2 + spare || page >= pages() ? -1 : entry_in_slot[slot - spare];
  }

  [[nodiscard]] Index sequence_with(Index Sequence::*first, Index position) const {
    return std::ranges::upper_bound(sequences, position, {}, first) - sequences.begin() - 1;
  }

  Paging paging;
  Index page_size, first_page, spare, tokens = 0, entries = 0;
  std::vector<Sequence> sequences;
  std::vector<Index> entry_in_slot;
};

// The rows of q, K and V under each pattern. Several steer the scores through the last column of K.
class Rows {
 public:
  explicit Rows(const CaseBuilder& b)
      : layout(b),
        heads(b.setting("heads")),
        kv_heads(is_latent(b.op()) ? 1 : setting_or(b, "kv_heads", heads)),
        width(b.setting("dim")),
        values(setting_or(b, "v_dim", width)),
        pattern_(b.pattern()),
        queries_(b.random("q")),
        keys_(b.random("kv")),
        values_(b.random("v")),
        choices_(b.random("choices")),
        sinks_(b.random("sinks")),
        latent_(is_latent(b.op())),
        scale_(b.values().real("softmax_scale")),
        mask_(Mask::of(b.values())),
        largest_exponent_(bytes_of(b.dtype(cache_names(b.op()).k)) == 1 ? 6
                          : b.dtype("T") == DType::F16                  ? 13
                                                                        : 100) {}

  void key_row(Index row, std::span<double> k) const {
    if (const std::optional<Place> place = place_of(row)) key(*place, k);
  }

  void value_row(Index row, std::span<double> v) const {
    const std::optional<Place> place = place_of(row);
    if (!place) return;
    entry(values_, *place, true, v);
    if (pattern_ == "specials" && stream(*place) % 4 == 2 && is_last(*place))
      v[choices_.below(~stream(*place), values)] = kNaN;
  }

  void query_row(Index row, std::span<double> q) const {
    // From here on rows count as in [tokens, heads].
    if (const Index tokens = layout.sequences.front().tokens; layout.paging == Paging::None)
      row = (row / (heads * tokens) * tokens + row % tokens) * heads + row / tokens % heads;
    const Index b = layout.sequence_with(&Sequence::first_token, row / heads);
    draw(queries_.fork(row), q);
    // At a scale of 1/√D, this spreads the scores as MLA's larger scale does.
    if (!latent_) multiply(q, 1.73);
    if (pattern_ == "needle") aim(b, row, q);
    if (pattern_ == "flat") multiply(q, power_of_two(-8 - row % 5));
    if (pattern_ == "magnitudes") multiply(q, 1 / magnitude(b));
    if (pattern_ == "sink") q.back() = static_cast<double>(5 - row % 4);
    if (pattern_ == "ramp") q.back() = (row % 2 == 0 ? 1 : -1) * power_of_two(row / 2 % 4 * 2 - 3);
    if (pattern_ == "extreme") {
      multiply(q, 4);
      q.back() = row % 2 == 0 ? -384 : 384;
    }
    if (pattern_ == "specials" && row % 7 == 3) q[choices_.below(row, width)] = kNaN;
  }

  // Mostly near the LSE of the keys, where it counts. Among extreme scores it outweighs a few rows.
  [[nodiscard]] double sink(Index head) const {
    if (pattern_ == "extreme" && head % 4 != 2) return -2e5 * scale_;
    return std::array{5.0, 2.0, 8.0, -1.0}[head % 4] + sinks_.normal(head) / 2;
  }

  // About the largest magnitude in K or V.
  [[nodiscard]] double reach(bool is_key) const {
    if (pattern_ == "magnitudes") return 3.5 * magnitude(0);
    const double plain = pattern_ == "flat" || pattern_ == "shifted" || pattern_ == "ramp" ? 5.5 : 3.5;
    if (!is_key) return plain;
    if (pattern_ == "extreme") return 400;
    return std::max(plain, (pattern_ == "sink" ? 5 : pattern_ == "ramp" ? 15 : 0) / scale_);
  }

  const Layout layout;
  const Index heads, kv_heads, width, values;

 private:
  // Of a key.
  struct Place {
    Index b, kv_head, position;
  };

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

  // Nothing for a row of an unused page.
  [[nodiscard]] std::optional<Place> place_of(Index row) const {
    const Index size = layout.page_size;
    if (layout.paging == Paging::None) return Place{row / size / kv_heads, row / size % kv_heads, row % size};
    const Index slot = row / kv_heads, entry = layout.entry_of(slot / size);
    if (entry < 0) return std::nullopt;
    const Index b = layout.sequence_with(&Sequence::first_entry, entry);
    return Place{b, row % kv_heads, (entry - layout.sequences[b].first_entry) * size + slot % size};
  }
  // Numbers the heads of all sequences.
  [[nodiscard]] Index stream(Place place) const { return place.b * kv_heads + place.kv_head; }
  [[nodiscard]] bool is_last(Place place) const {
    return place.position == layout.sequences[place.b].keys - 1;
  }
  // Real sinks come first and have small values; every other sequence has its sink elsewhere.
  [[nodiscard]] bool is_sink(Place place) const {
    return place.position == (place.b % 2 == 0 ? 0 : layout.sequences[place.b].keys / 2);
  }
  // From -1 to 1.
  [[nodiscard]] double progress(Place place) const {
    const Index keys = layout.sequences[place.b].keys;
    return static_cast<double>(2 * place.position - keys) / static_cast<double>(keys);
  }

  // What K and V have in common.
  void entry(Random source, Place place, bool holds_values, std::span<double> row) const {
    const Random random = source.fork(stream(place));
    const Index turn = keys_.fork(stream(place)).below(~place.position, 1 + stream(place) % 3);
    draw(random.fork(pattern_ == "repeated" ? turn : place.position), row);
    if (pattern_ == "constant" && holds_values) draw(random.fork(-1), row.first(values));
    if (pattern_ == "magnitudes") multiply(row, magnitude(place.b));
    if (pattern_ == "sink" && is_sink(place)) multiply(row, 0x1p-6);
    if (pattern_ == "flat" || pattern_ == "shifted" || pattern_ == "ramp") {
      const double shift = pattern_ == "ramp" ? progress(place) : 2;
      for (double& value : row) value += shift;
    }
  }

  void key(Place place, std::span<double> k) const {
    entry(keys_, place, latent_, k);
    if (pattern_ == "extreme") k.back() = 320;
    if (pattern_ == "sink") k.back() = is_sink(place) ? 4 / scale_ : 0;
    if (pattern_ == "ramp") k.back() = 12 * progress(place) / scale_;
    if (pattern_ == "specials" && stream(place) % 2 == 1 && is_last(place))
      k[choices_.below(~stream(place), width)] = stream(place) % 4 == 1 ? kNaN : kInfinity;
  }

  // The last key that the row sees, the first, or one on either side of a page, tile or split edge.
  [[nodiscard]] Index needle(Index row, Span seen) const {
    const Index turn = (row / heads + row % heads) % 8, last = seen.end - 1;
    const Index last_page = std::max(last / layout.page_size * layout.page_size, seen.begin);
    if (turn < 3) return turn == 0 ? last : turn == 1 ? seen.begin : last_page;
    const Random random = choices_.fork(row);
    const std::array<Index, 7> granules{
        layout.page_size, 1, 16, 32, 64, 128, ceil_div(seen.end, 2 + random.below(0, 7))};
    const Index granule = granules[random.below(1, std::ssize(granules))], first = seen.begin / granule;
    const Index edge = (first + random.below(2, seen.end / granule - first + 1)) * granule;
    return std::clamp(edge - random.below(3, 2), seen.begin, last);
  }

  // The needle scores about 12, and the nearest key on each side that the row may not see about 16.
  void aim(Index b, Index row, std::span<double> q) const {
    const Sequence& sequence = layout.sequences[b];
    const Span seen = sequence.visible(row / heads, mask_);
    multiply(q, 0.125);
    std::vector<double> k(width);
    const auto attract = [&](Index owner, Index position, double score) {
      key({owner, row % heads / (heads / kv_heads), position}, k);
      for (Index c = 0; c < width; ++c) q[c] += k[c] * score / (scale_ * static_cast<double>(width));
    };
    if (seen.end > 0) attract(b, needle(row, seen), 12);
    if (seen.begin > 0) attract(b, seen.begin - 1, 16);
    if (seen.end < sequence.keys) {
      attract(b, seen.end, 16);
    } else if (b + 1 < std::ssize(layout.sequences)) {
      attract(b + 1, 0, 16);
    }
  }

  std::string pattern_;
  Random queries_, keys_, values_, choices_, sinks_;
  bool latent_;
  double scale_;
  Mask mask_;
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

// Fills K or V, and its scales. These bring fp8 codes to the top of their range, and those of K past it.
void fill_cache(CaseBuilder& b, const std::shared_ptr<const Rows>& rows, bool is_key) {
  const CacheNames names = cache_names(b.op());
  const char *name = is_key ? names.k : names.v, *scale_name = is_key ? names.k_scale : names.v_scale;
  const Index width = is_key ? rows->width : rows->values;
  Generator plain = by_rows(rows, is_key ? &Rows::key_row : &Rows::value_row, width);
  const bool is_fp8 = bytes_of(b.dtype(name)) == 1;
  if (!is_fp8 && !b.has(scale_name)) return b.fill(name, std::move(plain));

  const double largest = format_of(b.dtype(name)).max;
  std::vector<double> scales(setting_or(b, "scales", 1), 1);
  for (Index i = 0; i < std::ssize(scales) && b.has(scale_name); ++i) {
    const double margin = b.random(scale_name).uniform(i, 0, 0.15) + (is_key ? 0.8 : 1.1);
    scales[i] = round_to(DType::F32, margin * (is_fp8 ? rows->reach(is_key) / largest : 2));
  }
  b.dim(std::string(scale_name) + "s", std::ssize(scales));
  b.fill(scale_name, each([scales](Index i) { return scales[i]; }));
  b.fill(name, [=](Index first, std::span<double> values) {
    plain(first, values);
    for (Index i = 0; i < std::ssize(values); ++i) {
      const double scale = scales[scales.size() == 1 ? 0 : (first + i) / width % std::ssize(scales)];
      values[i] = std::clamp(values[i] / scale, -largest, largest);
    }
  });
}

void fill_tokens(CaseBuilder& b, const Layout& layout) {
  std::vector<Index> qo_indptr;
  for (const Sequence& sequence : layout.sequences) qo_indptr.push_back(sequence.first_token);
  qo_indptr.push_back(layout.tokens);
  b.dim("pages", layout.pages());
  b.dim("page_size", layout.page_size);
  b.fill("qo_indptr", std::move(qo_indptr));
}

void fill_lists(CaseBuilder& b, const Layout& layout) {
  std::vector<Index> kv_indptr, last_lens;
  for (const Sequence& sequence : layout.sequences) {
    kv_indptr.push_back(sequence.first_entry);
    last_lens.push_back(sequence.keys == 0 ? 0 : (sequence.keys - 1) % layout.page_size + 1);
  }
  kv_indptr.push_back(layout.entries);
  fill_tokens(b, layout);
  b.dim("entries", layout.entries);
  b.fill("kv_indptr", std::move(kv_indptr));
  b.fill("kv_page_indices", layout.page_indices());
  b.fill("kv_last_page_lens", std::move(last_lens));
}

// Entries past a sequence's end name page 0, as vLLM's do.
void fill_table(CaseBuilder& b, const Layout& layout) {
  const Index width = ceil_div(layout.longest(), layout.page_size) + 1;
  Layout::require_few_pages(width * std::ssize(layout.sequences));
  const std::vector<Index> pages = layout.page_indices();
  std::vector<Index> table, lengths;
  for (const Sequence& sequence : layout.sequences) {
    const auto first = pages.begin() + sequence.first_entry;
    table.insert(table.end(), first, first + ceil_div(sequence.keys, layout.page_size));
    lengths.push_back(sequence.keys);
    table.resize(width * lengths.size());
  }
  fill_tokens(b, layout);
  b.dim("max_pages", width);
  b.fill("block_table", std::move(table));
  b.fill("kv_lens", std::move(lengths));
}

// Tokens take turns to have their -1s last, scattered and first.
void fill_slots(CaseBuilder& b, const Layout& layout) {
  const Index width = setting_or(b, "topk", layout.longest());
  if (width < layout.longest())
    throw InputError(fmt::format("topk is {}, but kv lists a token with {} keys", width, layout.longest()));
  Layout::require_few_pages(width * layout.tokens);
  const std::vector<Index> slots = layout.page_indices();
  std::vector<Index> indices(width * layout.tokens, -1);
  for (const Sequence& sequence : layout.sequences) {
    const Index token = sequence.first_token;
    const Random random = b.structure("gaps").fork(token);
    for (Index i = 0, key = 0; key < sequence.keys; ++i) {
      const Index room = width - i, left = sequence.keys - key;
      if (token % 3 == 0 || room == left || (token % 3 == 1 && random.below(i, room) < left))
        indices[token * width + i] = slots[sequence.first_entry + key++];
    }
  }
  b.dim("pages", ceil_div(layout.pages(), b.setting("page")));
  b.dim("page_size", b.setting("page"));
  b.dim("topk", width);
  b.fill("indices", std::move(indices));
}

}  // namespace

void fill_attention_inputs(CaseBuilder& b) {
  const auto rows = std::make_shared<const Rows>(b);
  const Layout& layout = rows->layout;
  if (rows->heads % rows->kv_heads != 0)
    throw InputError(fmt::format("kv_heads is {}, but must divide heads, {}", rows->kv_heads, rows->heads));
  b.dim("B", std::ssize(layout.sequences));
  b.dim("D", rows->width);
  if (is_latent(b.op())) {
    b.dim("H", rows->heads);
  } else {
    b.dim("Hq", rows->heads);
    b.dim("Hkv", rows->kv_heads);
    b.dim("Dv", rows->values);
  }
  if (layout.paging == Paging::None) {
    b.dim("Lq", b.setting("q"));
    b.dim("L", b.setting("kv"));
  } else {
    b.dim("tokens", layout.tokens);
    (layout.paging == Paging::Table   ? fill_table
     : layout.paging == Paging::Lists ? fill_lists
                                      : fill_slots)(b, layout);
  }
  b.fill("q", by_rows(rows, &Rows::query_row, rows->width));
  b.fill("sinks", each([rows](Index head) { return rows->sink(head); }));
  fill_cache(b, rows, true);
  if (!is_latent(b.op())) fill_cache(b, rows, false);
}

std::vector<Knob> paged_settings(const std::string& tokens, const std::string& page) {
  return {
      integers_knob("q", tokens, "Query tokens of each sequence, as in 1+4 or 2x64; one number serves all."),
      integers_knob("kv", "200", "Keys of each sequence, the query tokens' own included."),
      integer_knob("page", page, "Keys in a page.", 1, 0x1p24),
      integer_knob("spare", "2", "Unused pages between the lower half of those in use and the upper.", 0,
                   0x1p30)};
}

Knob page_zero_setting() {
  return flag_knob("page_zero", false, "The cache's first row holds a key. Otherwise it is unused, and NaN.");
}

std::vector<Pattern> attention_patterns() {
  return {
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
}

}  // namespace kassay::attention
