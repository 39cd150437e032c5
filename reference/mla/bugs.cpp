#include "kassay/reference/mla/bugs.h"

#include <algorithm>

#include "kassay/reference/error/rules.h"

namespace kassay::mla {
namespace {

using Attending = Scene<AttentionTaps>;
using Merging = Scene<MergeTaps>;
using Keys = AttentionTaps::Keys;

constexpr const char* kNoMaximum =
    "Matches if no maximum is subtracted before exp, which then overflows or underflows.";

// fp32 holds e^-87 to e^88. Near those ends the outcome depends on the sum.
bool leaves_exp_range(double logit) { return std::fabs(logit) > 70; }
Interval without_maximum(double logit) { return std::fabs(logit) > 110 ? or_nan(exactly(0)) : kAnyValue; }

// Kernels differ in what becomes of the LSE.
template <class Row>
Row spoiled(Row row, Interval answer) {
  row.out = filled(row.out.extent(), or_nan(answer));
  row.lse = kAnyValue;
  return row;
}

bool has_finite_lse(Interval lse) { return std::isfinite(lse.exact + lse.hi); }

// end_of(keys, page size) is the first key that is left out.
auto ending_at(Index (*end_of)(Index, Index)) {
  return [end_of](Attending& scene) {
    scene.taps.visible.change = [end_of, page = scene.problem.dim("page_size")](
                                    Index count, const Sequence& sequence, Index) {
      return std::min(count, end_of(sequence.keys, page));
    };
  };
}

auto masking(Index (*visible)(const Sequence&, Index token)) {
  return [visible](Attending& scene) {
    if (!scene.problem.parameters.flag("causal")) return;
    scene.taps.visible.change = [visible](Index, const Sequence& sequence, Index token) {
      return visible(sequence, token);
    };
  };
}

// For rows that have keys and are judged.
auto changing_rows(AttendedRow (*change)(AttendedRow, const Problem&)) {
  return [change](Attending& scene) {
    scene.taps.row.change = [change, &scene](const AttendedRow& row, const Sequence&, Index) {
      return has_finite_lse(row.lse) ? change(row, scene.problem) : row;
    };
  };
}

void drop_first_key(Attending& scene) {
  scene.taps.keys.change = [](Keys keys) {
    std::erase(keys, 0);
    return keys;
  };
}

void leak_unused_cache(Attending& scene) {
  scene.taps.row.change = [page = scene.problem.dim("page_size")](const AttendedRow& row,
                                                                  const Sequence& sequence, Index seen) {
    if (sequence.keys % page == 0) return row;
    // A row whose last keys are masked may never reach the unused part.
    return spoiled(row, seen < sequence.keys ? kAnyValue : kMustBeNaN);
  };
}

void fill_last_page(Attending& scene) {
  scene.taps.sequence.change = [page = scene.problem.dim("page_size"),
                                causal = scene.problem.parameters.flag("causal")](Sequence sequence) {
    // Under a mask this bug would mimic a shifted one.
    if (sequence.tokens == 1 || !causal) sequence.keys = ceil_div(sequence.keys, page) * page;
    return sequence;
  };
}

void take_pages_in_order(Attending& scene) {
  const Index cache = scene.problem.dim("pages") * scene.problem.dim("page_size");
  scene.taps.cache_rows.change = [cache](Keys rows, const Batch& batch, const Sequence& sequence,
                                         const Keys& keys) {
    for (std::size_t j = 0; j < keys.size(); ++j) rows[j] = (batch.cache_row(sequence, 0) + keys[j]) % cache;
    return rows;
  };
}

void ignore_rope(Attending& scene) {
  change_input(scene.problem, "q",
               [width = scene.problem.dim("D"), values = scene.problem.dim("Dv")](Index i, double q) {
                 return i % width < values ? q : 0;
               });
}

void take_values_last(Attending& scene) {
  scene.taps.first_value.change = [first = scene.problem.dim("D") - scene.problem.dim("Dv")](Index) {
    return first;
  };
}

void divide_empty_rows(Attending& scene) {
  scene.taps.row.change = [](const AttendedRow& row, const Sequence&, Index seen) {
    return seen == 0 ? spoiled(row, kMustBeNaN) : row;
  };
}

AttendedRow exp_of_raw_scores(AttendedRow row, const Problem& /*problem*/) {
  if (!leaves_exp_range(row.top)) return row;
  return spoiled(row, without_maximum(row.top));
}

AttendedRow masked_below_50000(AttendedRow row, const Problem& problem) {
  if (row.top >= -5e4 * problem.parameters.real("softmax_scale")) return row;
  return spoiled(row, exactly(0));
}

// A bug that acts on each split then merges to a result that we cannot foretell.
bool kernel_chooses_splits(const Problem& problem) {
  const Values& parameters = problem.parameters;
  return parameters.has("partition") && parameters.word("partition") == "any" && problem.dim("S") > 1;
}

AttendedRow not_normalised(AttendedRow row, const Problem& problem) {
  if (kernel_chooses_splits(problem)) return spoiled(row, kAnyValue);
  row.out = row.out * std::exp(row.lse.exact - row.top);
  return row;
}

AttendedRow with_maximum_as_lse(AttendedRow row, const Problem& problem) {
  if (kernel_chooses_splits(problem)) return spoiled(row, kAnyValue);
  row.lse = row.lse + exactly(row.top - row.lse.exact);
  return row;
}

AttendedRow with_16_bit_lse(AttendedRow row, const Problem& problem) {
  row.lse = rounded(row.lse, Rounder(problem.dtype("T")));
  return row;
}

// answer(row, problem, its number) replaces the row.
template <class Answer>
auto changing_merged(Answer answer) {
  return [answer](Merging& scene) {
    scene.taps.row.change = [answer, &scene](const MergedRow& row, Index number) {
      return answer(row, scene.problem, number);
    };
  };
}

void average_splits(Merging& scene) {
  scene.taps.weights.change = [](const Value& weights) {
    if (!weights.ordinary()) return weights;
    return mean(weights.transposed(), Depth::any_order(weights.size())).broadcast(weights.extent());
  };
}

MergedRow with_empty_splits(MergedRow row, const Problem& problem, Index number) {
  if (row.lse.hi == -kInfinity) return {filled(row.out.extent(), kAnyValue), row.lse};
  for (Index split = 0; split < written_splits(problem, number); ++split) {
    const Index at = split_index(problem, number, split), width = row.out.size();
    if (!marks_empty(problem, problem.input("split_lse").at(at))) continue;
    row.out = row.out + 0 * Value::read(problem.input("split_out"), at * width, {1, width});
  }
  return row;
}

void take_infinity_as_lse(Merging& scene) {
  if (!marks_empty(scene.problem, kInfinity)) return;
  change_input(scene.problem, "split_lse", [](Index, double lse) { return lse == kInfinity ? kNaN : lse; });
}

}  // namespace

std::vector<KnownBug<AttentionTaps>> attention_bugs(bool gives_splits) {
  std::vector<KnownBug<AttentionTaps>> bugs{
      {"last-key-dropped", "Matches if the last key of each sequence is left out.",
       ending_at([](Index keys, Index) { return keys - 1; })},
      {"first-key-dropped", "Matches if the first key of each sequence is left out.", drop_first_key},
      {"partial-page-dropped", "Matches if a partly filled last page is left out.",
       ending_at([](Index keys, Index page) { return keys - keys % page; })},
      {"unused-cache-leaks",
       "Matches if unused cache gets in, as from the rest of a last page: its NaN is read as keys, or "
       "multiplied by zero.",
       leak_unused_cache},
      {"last-page-full", "Matches if kv_last_page_lens is ignored and the last page is taken as full.",
       fill_last_page},
      {"pages-in-order", "Matches if kv_page_indices is ignored after each sequence's first page.",
       take_pages_in_order},
      {"causal-top-left", "Matches if the causal mask is anchored top left, not bottom right.",
       masking([](const Sequence& s, Index token) { return token - s.first_token + 1; })},
      {"causal-one-more", "Matches if the causal mask lets each token see one key too many.",
       masking([](const Sequence& s, Index token) { return s.visible(token + 1, true); })},
      {"causal-one-less", "Matches if the causal mask hides each token's own key.",
       masking([](const Sequence& s, Index token) { return s.visible(token - 1, true); })},
      {"rope-ignored", "Matches if the scores leave out the columns past v_dim, the rotary part.",
       ignore_rope},
      {"values-last", "Matches if V is the last v_dim columns of kv, not the first.", take_values_last},
      {"empty-row-nan", "Matches if a row with no keys gives NaN, from 0/0 or -Inf minus -Inf.",
       divide_empty_rows},
      {"empty-lse-zero", "Matches if a row or split with no keys is given an LSE of 0.",
       [mark = gives_splits ? "empty_split" : "empty_row"](Attending& scene) {
         scene.problem.parameters.set(mark, "0");
       }},
      {"no-maximum", kNoMaximum, changing_rows(exp_of_raw_scores)},
      {"not-normalised", "Matches if the output is not divided by the sum of the weights.",
       changing_rows(not_normalised)},
      {"lse-is-maximum", "Matches if the LSE is the largest score alone.",
       changing_rows(with_maximum_as_lse)},
      {"lse-16-bit", "Matches if the LSE is rounded to 16 bits.", changing_rows(with_16_bit_lse)}};
  // In merged splits it cannot be told from an empty split whose LSE of 0 outweighs the others.
  if (gives_splits) return bugs;
  bugs.push_back({"finite-mask", "Matches if a row whose raw scores are all below -50,000 counts as masked.",
                  changing_rows(masked_below_50000)});
  return bugs;
}

std::vector<KnownBug<MergeTaps>> merge_bugs() {
  return {
      {"splits-averaged", "Matches if the splits are averaged, not weighted by their LSEs.", average_splits},
      {"last-split-dropped", "Matches if the last split is left out.",
       [](Merging& scene) {
         scene.taps.splits.change = [](Index count) { return count > 1 ? count - 1 : count; };
       }},
      {"empty-row-nan", "Matches if a row whose splits are all empty gives NaN, from -Inf minus -Inf.",
       changing_merged([](const MergedRow& row, const Problem&, Index) {
         return row.lse.hi == -kInfinity ? spoiled(row, kMustBeNaN) : row;
       })},
      {"empty-split-leaks", "Matches if an empty split's values are multiplied by zero, not skipped.",
       changing_merged(with_empty_splits)},
      {"no-maximum", kNoMaximum, changing_merged([](const MergedRow& row, const Problem&, Index) {
         const bool leaves = has_finite_lse(row.lse) && leaves_exp_range(row.lse.exact);
         return leaves ? spoiled(row, without_maximum(row.lse.exact)) : row;
       })},
      {"inf-not-empty", "Matches if a split marked +Inf is not taken as empty.", take_infinity_as_lse},
      {"unwritten-split-merged", "Matches if valid_splits is ignored and unwritten splits are merged.",
       changing_merged([](const MergedRow& row, const Problem& problem, Index number) {
         return written_splits(problem, number) < problem.dim("S") ? spoiled(row, kMustBeNaN) : row;
       })}};
}

}  // namespace kassay::mla
