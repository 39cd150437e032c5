#include "kassay/reference/attention/merge.h"

#include <algorithm>

#include "kassay/reference/attention/conventions.h"
#include "kassay/reference/attention/lse.h"
#include "kassay/reference/error/attention/merge.h"
#include "kassay/reference/op/yield.h"

namespace kassay::attention {
namespace {

constexpr Index kBlockElements = 32768;

Index split_count(const Problem& problem) { return problem.has("split_lse") ? problem.dim("S") : 2; }

class MergeOracle {
 public:
  explicit MergeOracle(const Scene<MergeTaps>& scene)
      : problem_(scene.problem),
        tap_(scene.taps),
        width_(problem_.dim("Dv")),
        rows_(problem_.dim("tokens") * problem_.dim("H")),
        block_rows_(std::max<Index>(kBlockElements / std::max<Index>(split_count(problem_) * width_, 64), 1)),
        input_factor_(
            base_factor(problem_.parameters.word(problem_.has("split_lse") ? "split_lse_base" : "lse_base"))),
        output_factor_(base_factor(problem_.parameters.word("lse_base"))),
        empty_row_(empty_mark(problem_.parameters.word("empty_row"))),
        step_(scene.variant.is(kStepwiseMerge) ? Rounds::Blind : Rounds::Skipped, problem_.dtype("T"),
              scene.variant.halves),
        interpolates_(scene.variant.is(kInterpolated)) {}

  [[nodiscard]] Index blocks() const { return ceil_div(rows_, block_rows_); }

  void expect(Index block, const Sink& sink) const {
    const Index first = block * block_rows_, count = std::min(block_rows_, rows_ - first);
    std::vector<Interval> lses;
    for (Index row = first; row < first + count; ++row) {
      const auto [out, lse] = tap_.row(merge(read(row)), row);
      yield(sink, out, {"out", row * width_});
      lses.push_back(stored_lse(lse, output_factor_, empty_row_));
    }
    if (problem_.has("lse"))
      yield(sink, Value::of({count, 1}, [&](Index i) { return lses[i]; }), {"lse", first});
  }

 private:
  //   lse = log Σ exp(split_lse)      out = Σ exp(split_lse - lse) · split_out
  [[nodiscard]] MergedRow merge(const Partials& splits) const {
    if (splits.lses.empty()) return {filled({1, width_}, exactly(0)), exactly(-kInfinity)};
    const Interval lse = log_sum_exp(splits.lses, step_);
    const Value weights = tap_.weights(softmax_weights(splits.lses, lse, step_));
    const Value out = weighted_sum(weights, splits.values, step_);
    if (!interpolates_ || splits.lses.size() != 2) return {out, lse};
    return {as_interpolation(out, weights, splits.values), as_interpolation(lse, splits.lses)};
  }

  [[nodiscard]] Partials read(Index row) const {
    const Index count = tap_.splits(written_splits(problem_, row));
    Partials partials(width_);
    partials.values.reserve(count * width_);
    for (Index split = 0; split < count; ++split) {
      const auto [lse, values, at] = split_of(problem_, row, split);
      if (!marks_empty(problem_, lse)) partials.add(lse / input_factor_, values, at);
    }
    return partials;
  }

  const Problem& problem_;
  const MergeTaps& tap_;
  Index width_, rows_, block_rows_;
  double input_factor_, output_factor_;
  Interval empty_row_;
  RoundingPoint step_;
  bool interpolates_;
};

}  // namespace

Split split_of(const Problem& problem, Index row, Index split) {
  if (!problem.has("split_lse"))
    return {problem.input(split == 0 ? "lse_a" : "lse_b").at(row),
            problem.input(split == 0 ? "out_a" : "out_b"), row};
  const Index at = split_index(problem, row, split);
  return {problem.input("split_lse").at(at), problem.input("split_out"), at};
}

Index written_splits(const Problem& problem, Index row) {
  if (!problem.has("valid_splits")) return split_count(problem);
  return static_cast<Index>(problem.input("valid_splits").at(row / problem.dim("H")));
}

bool marks_empty(const Problem& problem, double lse) {
  return lse == -kInfinity || (lse == kInfinity && problem.parameters.word("empty_split") == "inf");
}

Oracle make_merge_oracle(const Scene<MergeTaps>& scene) { return oracle_of<MergeOracle>(scene); }

}  // namespace kassay::attention
