#include "kassay/reference/attention/bugs.h"

#include <fmt/core.h>

#include <algorithm>
#include <numbers>

#include "kassay/reference/error/rules.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::attention {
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
    scene.taps.visible.change = [end_of, page = Batch(scene.problem).page_size()](
                                    Span seen, const Sequence& sequence, Index) {
      return Span{seen.begin, std::min(seen.end, end_of(sequence.keys, page))};
    };
  };
}

// The causal mask is that of another token, so many later. The window stays, unless it moves too.
auto masking(Index (*shift)(const Sequence&), bool moves_window) {
  return [=](Attending& scene) {
    const Mask mask = Mask::of(scene.problem.parameters);
    if (!mask.causal) return;
    scene.taps.visible.change = [=](Span seen, const Sequence& sequence, Index token) {
      const Span moved = sequence.visible(token + shift(sequence), mask);
      return Span{moves_window ? moved.begin : seen.begin, moved.end};
    };
  };
}

auto widening_window(Index keys) {
  return [keys](Attending& scene) {
    const Index window = scene.problem.parameters.integer("window");
    if (window > 0 && window + keys > 0)
      scene.problem.parameters.set("window", static_cast<double>(window + keys));
  };
}

// For rows that have keys and are judged.
auto changing_rows(AttendedRow (*change)(AttendedRow, const Problem&)) {
  return [change](Attending& scene) {
    scene.taps.row.change = [change, &scene](const AttendedRow& row, const Sight&) {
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
                                                                  const Sight& sight) {
    if (sight.sequence.keys % page == 0) return row;
    // A row whose last keys are masked may never reach the unused part.
    return spoiled(row, sight.keys < sight.sequence.keys ? kAnyValue : kMustBeNaN);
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
  scene.taps.slots.change = [cache](Keys slots, const Batch& batch, const Sequence& sequence,
                                    const Keys& keys) {
    for (std::size_t j = 0; j < keys.size(); ++j) slots[j] = (batch.slot(sequence, 0) + keys[j]) % cache;
    return slots;
  };
}

void leak_skipped_slots(Attending& scene) {
  scene.taps.row.change = [all = scene.problem.dim("topk")](const AttendedRow& row, const Sight& sight) {
    return sight.keys == all ? row : spoiled(row, sight.keys == 0 ? kAnyValue : kMustBeNaN);
  };
}

void read_gaps_as_slot_zero(Attending& scene) {
  std::vector<double> indices = scene.problem.input("indices").values();
  for (double& index : indices) index = std::max(index, 0.0);
  scene.problem.inputs["indices"] = Tensor::from_values(scene.problem.type("indices"), indices);
}

void stop_at_first_gap(Attending& scene) {
  const Index width = scene.problem.dim("topk");
  std::vector<double> indices = scene.problem.input("indices").values();
  for (Index i = 1; i < std::ssize(indices); ++i) {
    if (i % width != 0 && indices[i - 1] < 0) indices[i] = -1;
  }
  scene.problem.inputs["indices"] = Tensor::from_values(scene.problem.type("indices"), indices);
}

void skip_slot_zero(Attending& scene) {
  change_input(scene.problem, "indices", [](Index, double index) { return index == 0 ? -1 : index; });
}

void interleave_heads(Attending& scene) {
  const Index kv_heads = scene.problem.dim("Hkv");
  if (kv_heads == 1 || kv_heads == scene.problem.dim("Hq")) return;
  scene.taps.kv_head.change = [kv_heads](Index, Index head) { return head % kv_heads; };
}

// c·tanh(q·k / c), and then the scale, is the same as a cap of c·scale.
void cap_before_scale(Attending& scene) {
  Values& parameters = scene.problem.parameters;
  parameters.set("softcap", parameters.real("softcap") * parameters.real("softmax_scale"));
}

auto multiplying_sinks(double (*factor)(const Problem&)) {
  return [factor](Attending& scene) {
    if (!scene.problem.has("sinks")) return;
    change_input(scene.problem, "sinks",
                 [by = factor(scene.problem)](Index, double sink) { return sink * by; });
  };
}

void scale_by_width(Attending& scene) {
  scene.problem.parameters.set("softmax_scale", 1 / std::sqrt(static_cast<double>(scene.problem.dim("D"))));
}

void leave_out_log2e(Attending& scene) {
  Values& parameters = scene.problem.parameters;
  parameters.set("softmax_scale", parameters.real("softmax_scale") * std::numbers::ln2);
}

// The same bytes in the other format: each code doubles or halves, and other codes are NaN.
void confuse_fp8_formats(Attending& scene) {
  const CacheNames names = cache_names(*scene.problem.op);
  const DType type = scene.problem.dtype(names.k);
  if (type != DType::E4M3FN && type != DType::E4M3FNUZ) return;
  for (const char* name : {names.k, names.v}) {
    Tensor& cache = scene.problem.inputs.at(name);
    cache = cache.viewed_as({type == DType::E4M3FN ? DType::E4M3FNUZ : DType::E4M3FN, cache.shape()});
  }
}

void ignore_window(Attending& scene) { scene.problem.parameters.set("window", "0"); }

// Whole tiles before the window are skipped, and the tile in which it begins is not masked.
auto beginning_at_tile(Index tile) {
  return [tile](Attending& scene) {
    scene.taps.visible.change = [tile](Span seen, const Sequence&, Index) {
      return Span{seen.begin - seen.begin % tile, seen.end};
    };
  };
}

void take_sinks_by_kv_head(Attending& scene) {
  if (!scene.problem.has("sinks")) return;
  change_input(scene.problem, "sinks",
               [sinks = scene.problem.input("sinks"), group = Batch(scene.problem).group()](
                   Index head, double) { return sinks.at(head / group); });
}

void count_sinks_twice(Attending& scene) {
  if (!scene.problem.has("sinks")) return;
  change_input(scene.problem, "sinks", [](Index, double sink) { return sink + std::numbers::ln2; });
}

void leave_sink_out_of_lse(Attending& scene) {
  if (!scene.problem.has("sinks")) return;
  scene.taps.row.change = [&scene](AttendedRow row, const Sight& sight) {
    if (!has_finite_lse(row.lse)) return row;
    const double sink = scene.problem.input("sinks").at(sight.head);
    const auto without = [sink](double lse) {
      return lse > sink ? lse + std::log(-std::expm1(sink - lse)) : -kInfinity;
    };
    row.lse = row.lse.lo > sink ? Interval{without(row.lse.exact), without(row.lse.lo), without(row.lse.hi)}
                                : kAnyValue;
    return row;
  };
}

void swap_scales(Attending& scene) {
  TensorMap& inputs = scene.problem.inputs;
  if (inputs.contains("k_scale") && inputs.contains("v_scale"))
    std::swap(inputs["k_scale"], inputs["v_scale"]);
}

auto dropping_scale(Tap<double> AttentionTaps::*scale) {
  return [scale](Attending& scene) { (scene.taps.*scale).change = [](double) { return 1.0; }; };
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
  scene.taps.row.change = [](const AttendedRow& row, const Sight& sight) {
    return sight.keys == 0 ? spoiled(row, kMustBeNaN) : row;
  };
}

AttendedRow exp_of_raw_scores(AttendedRow row, const Problem& /*problem*/) {
  if (!leaves_exp_range(row.top)) return row;
  return spoiled(row, without_maximum(row.top));
}

// Lower than the LSE of any ordinary row.
constexpr double kMaskedLse = -1e4;

bool is_marked_empty(const AttendedRow& row, const Problem& problem) {
  return row.lse.hi == -kInfinity && problem.parameters.word("empty_row") == "-inf";
}

void mask_with_50000(Attending& scene) {
  scene.taps.row.change = [&problem = scene.problem](AttendedRow row, const Sight&) {
    if (has_finite_lse(row.lse) && row.top < -5e4 * problem.parameters.real("softmax_scale"))
      return spoiled(row, exactly(0));
    // A row with no keys may be left with that maximum.
    if (is_marked_empty(row, problem)) row.lse.hi = kMaskedLse;
    return row;
  };
}

// One that need not be written may still be anything.
void give_empty_rows_zero_lse(Attending& scene) {
  scene.taps.empty_lse.change = [](Interval mark) { return std::isnan(mark.exact) ? mark : exactly(0); };
}

void give_empty_rows_finite_lse(Attending& scene) {
  scene.taps.row.change = [&problem = scene.problem](AttendedRow row, const Sight&) {
    if (is_marked_empty(row, problem)) row.lse = {kMaskedLse, -kF32Max, kMaskedLse};
    return row;
  };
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

// The share of a row's splits that are not empty.
double filled_share(const Problem& problem, Index number) {
  const Index splits = written_splits(problem, number);
  Index empty = 0;
  for (Index split = 0; split < splits; ++split)
    empty += marks_empty(problem, split_of(problem, number, split).lse) ? 1 : 0;
  return empty == 0 ? 1 : 1 - static_cast<double>(empty) / static_cast<double>(splits);
}

// For bugs that give an empty split a weight. A kernel may still take its values as zero, and then the row is
// factor(filled share) times as large.
void allow_zeroed_splits(Merging& scene, double (*factor)(double)) {
  scene.taps.row.change = [factor, &problem = scene.problem](MergedRow row, Index number) {
    const double share = filled_share(problem, number);
    if (share == 1) return row;
    const double by = factor(share);
    row.out = either(row.out, by == 0 ? filled(row.out.extent(), exactly(0)) : row.out * by);
    return row;
  };
}

void average_splits(Merging& scene) {
  allow_zeroed_splits(scene, [](double share) { return share; });
  scene.taps.weights.change = [](const Value& weights) {
    if (!weights.ordinary()) return weights;
    return mean(weights.transposed(), Depth::any_order(weights.size())).broadcast(weights.extent());
  };
}

MergedRow with_empty_splits(MergedRow row, const Problem& problem, Index number) {
  if (row.lse.hi == -kInfinity) return {filled(row.out.extent(), kAnyValue), or_nan(row.lse)};
  for (Index split = 0; split < written_splits(problem, number); ++split) {
    const auto [lse, values, at] = split_of(problem, number, split);
    const Index width = row.out.size();
    if (marks_empty(problem, lse)) row.out = row.out + 0 * Value::read(values, at * width, {1, width});
  }
  return row;
}

void take_infinity_as_lse(Merging& scene) {
  if (!marks_empty(scene.problem, kInfinity)) return;
  change_input(scene.problem, "split_lse", [](Index, double lse) { return lse == kInfinity ? kNaN : lse; });
}

void swap_lses(Merging& scene) {
  allow_zeroed_splits(scene, [](double) { return 0.0; });
  std::swap(scene.problem.inputs["lse_a"], scene.problem.inputs["lse_b"]);
}

using AttentionBugs = std::vector<KnownBug<AttentionTaps>>;

AttentionBugs page_bugs(Paging paging) {
  const bool has_table = paging == Paging::Table;
  return {{"partial-page-dropped", "Matches if a partly filled last page is left out.",
           ending_at([](Index keys, Index page) { return keys - keys % page; })},
          {"unused-cache-leaks",
           "Matches if unused cache gets in, as from the rest of a last page: its NaN is read as keys, or "
           "multiplied by zero.",
           leak_unused_cache},
          {"last-page-full",
           has_table ? "Matches if the last page is taken as full."
                     : "Matches if kv_last_page_lens is ignored and the last page is taken as full.",
           fill_last_page},
          {"pages-in-order",
           fmt::format("Matches if {} is ignored after each sequence's first page.",
                       has_table ? "block_table" : "kv_page_indices"),
           take_pages_in_order}};
}

AttentionBugs slot_bugs() {
  return {{"skipped-slot-leaks",
           "Matches if an index of -1 is not skipped: unused cache is read, and its NaN gets in.",
           leak_skipped_slots},
          {"gap-is-slot-zero", "Matches if an index of -1 is not skipped, but read as slot 0.",
           read_gaps_as_slot_zero},
          {"stops-at-gap", "Matches if the first index of -1 ends a token's list.", stop_at_first_gap},
          {"slot-zero-skipped", "Matches if an index of 0 is skipped too.", skip_slot_zero}};
}

AttentionBugs causal_bugs() {
  return {{"causal-top-left", "Matches if the causal mask is anchored top left, not bottom right.",
           masking([](const Sequence& s) { return s.tokens - s.keys; }, true)},
          {"causal-one-more", "Matches if the causal mask lets each token see one key too many.",
           masking([](const Sequence&) { return Index{1}; }, false)},
          {"causal-one-less", "Matches if the causal mask hides each token's own key.",
           masking([](const Sequence&) { return Index{-1}; }, false)}};
}

AttentionBugs latent_bugs() {
  return {{"rope-ignored", "Matches if the scores leave out the columns past v_dim, the rotary part.",
           ignore_rope},
          {"values-last", "Matches if V is the last v_dim columns of kv, not the first.", take_values_last}};
}

AttentionBugs grouped_bugs() {
  return {
      {"heads-interleaved", "Matches if query head h reads head h mod Hkv of the keys, not h / (Hq/Hkv).",
       interleave_heads},
      {"window-one-more", "Matches if the window has one key too many, as when W is passed for window_left.",
       widening_window(1)},
      {"window-one-less", "Matches if the window has one key too few.", widening_window(-1)},
      {"window-ignored", "Matches if the window is ignored.", ignore_window},
      {"window-by-tiles", "Matches if the window begins at a multiple of 64 keys.", beginning_at_tile(64)},
      {"sink-of-kv-head", "Matches if the sinks are indexed by the head of the keys, not of the query.",
       take_sinks_by_kv_head},
      {"sink-twice", "Matches if the sink is counted twice, as by each of two splits.", count_sinks_twice},
      {"cap-before-scale", "Matches if the soft cap is applied before softmax_scale.", cap_before_scale},
      {"sink-scaled", "Matches if the sinks are multiplied by softmax_scale.",
       multiplying_sinks([](const Problem& problem) { return problem.parameters.real("softmax_scale"); })},
      {"sink-base-2", "Matches if the sinks go into exp2 without the factor log2(e).",
       multiplying_sinks([](const Problem&) { return std::numbers::ln2; })},
      {"sink-not-in-lse", "Matches if the LSE leaves out the sink.", leave_sink_out_of_lse}};
}

AttentionBugs scale_bugs(const CacheNames& names, bool separate) {
  AttentionBugs bugs{{"keys-not-scaled", fmt::format("Matches if the scores leave out {}.", names.k_scale),
                      dropping_scale(&AttentionTaps::k_scale)},
                     {"values-not-scaled", fmt::format("Matches if the values leave out {}.", names.v_scale),
                      dropping_scale(&AttentionTaps::v_scale)},
                     {"fn-for-fnuz", "Matches if the cache is read with e4m3fn and e4m3fnuz mixed up.",
                      confuse_fp8_formats}};
  if (separate)
    bugs.push_back({"scales-swapped", "Matches if k_scale and v_scale are swapped.", swap_scales});
  return bugs;
}

AttentionBugs softmax_bugs(bool gives_splits) {
  AttentionBugs bugs{
      {"empty-row-nan", "Matches if a row with no keys gives NaN, from 0/0 or -Inf minus -Inf.",
       divide_empty_rows},
      {"empty-lse-zero", "Matches if a row or split with no keys is given an LSE of 0.",
       give_empty_rows_zero_lse},
      {"scale-from-width", "Matches if softmax_scale is ignored, and the scale is 1/√D.", scale_by_width},
      {"exp2-without-log2e", "Matches if softmax_scale lacks the factor log2(e) that exp2 needs.",
       leave_out_log2e},
      {"no-maximum", kNoMaximum, changing_rows(exp_of_raw_scores)},
      {"not-normalised", "Matches if the output is not divided by the sum of the weights.",
       changing_rows(not_normalised)},
      {"lse-is-maximum", "Matches if the LSE is the largest score alone.",
       changing_rows(with_maximum_as_lse)},
      {"lse-16-bit", "Matches if the LSE is rounded to 16 bits.", changing_rows(with_16_bit_lse)}};
  // In merged splits it cannot be told from an empty split whose LSE of 0 outweighs the others.
  if (gives_splits) return bugs;
  bugs.push_back({"finite-mask", "Matches if a row whose raw scores are all below -50,000 counts as masked.",
                  mask_with_50000});
  bugs.push_back({"empty-lse-finite",
                  "Matches if a row with no keys is given a finite LSE, as when -50,000 stands for -Inf.",
                  give_empty_rows_finite_lse});
  return bugs;
}

}  // namespace

std::vector<KnownBug<AttentionTaps>> attention_bugs(const Op& op) {
  AttentionBugs bugs{
      {"last-key-dropped", "Matches if the last key of each sequence is left out.",
       ending_at([](Index keys, Index) { return keys - 1; })},
      {"first-key-dropped", "Matches if the first key of each sequence is left out.", drop_first_key}};
  const auto add = [&](const AttentionBugs& more) { bugs.insert(bugs.end(), more.begin(), more.end()); };
  const Paging paging = paging_of(op);
  if (paging != Paging::None) add(paging == Paging::Slots ? slot_bugs() : page_bugs(paging));
  if (find_named(op.parameters, "causal") != nullptr) add(causal_bugs());
  add(is_latent(op) ? latent_bugs() : grouped_bugs());
  const CacheNames names = cache_names(op);
  if (op.find_tensor(names.k_scale) != nullptr) add(scale_bugs(names, !is_latent(op)));
  add(softmax_bugs(op.find_tensor("split_out") != nullptr));
  return bugs;
}

std::vector<KnownBug<MergeTaps>> merge_bugs(const Op& op) {
  std::vector<KnownBug<MergeTaps>> bugs{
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
       })}};
  if (op.find_tensor("lse_a") != nullptr) {
    bugs.push_back({"weights-swapped", "Matches if each part is given the other's weight.", swap_lses});
    return bugs;
  }
  bugs.push_back(
      {"inf-not-empty", "Matches if a split marked +Inf is not taken as empty.", take_infinity_as_lse});
  bugs.push_back(
      {"unwritten-split-merged", "Matches if valid_splits is ignored and unwritten splits are merged.",
       changing_merged([](const MergedRow& row, const Problem& problem, Index number) {
         return written_splits(problem, number) < problem.dim("S") ? spoiled(row, kMustBeNaN) : row;
       })});
  return bugs;
}

}  // namespace kassay::attention
