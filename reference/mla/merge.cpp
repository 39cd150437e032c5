#include "kassay/reference/mla/merge.h"

#include <algorithm>

#include "kassay/reference/error/attention/merge.h"
#include "kassay/reference/mla/conventions.h"
#include "kassay/reference/mla/lse.h"
#include "kassay/reference/op/yield.h"

namespace kassay::mla {
namespace {

constexpr Index kBlockElements = 32768;

class MergeOracle {
 public:
  explicit MergeOracle(const Scene<MergeTaps>& scene)
      : problem_(scene.problem),
        tap_(scene.taps),
        width_(problem_.dim("Dv")),
        rows_(problem_.dim("tokens") * problem_.dim("H")),
        block_rows_(std::max<Index>(kBlockElements / std::max<Index>(problem_.dim("S") * width_, 64), 1)),
        input_factor_(base_factor(problem_.parameters.word("split_lse_base"))),
        output_factor_(base_factor(problem_.parameters.word("lse_base"))),
        empty_row_(empty_mark(problem_.parameters.word("empty_row"))),
        step_(scene.variant.is(kStepwiseMerge) ? Rounds::Blind : Rounds::Skipped, problem_.dtype("T"),
              scene.variant.halves) {}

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
    const Interval lse = attention::log_sum_exp(splits.lses, step_);
    const Value weights = tap_.weights(attention::softmax_weights(splits.lses, lse, step_));
    return {attention::weighted_sum(weights, splits.values, step_), lse};
  }

  [[nodiscard]] Partials read(Index row) const {
    const Tensor &split_lse = problem_.input("split_lse"), &split_out = problem_.input("split_out");
    const Index count = tap_.splits(written_splits(problem_, row));
    Partials partials(width_);
    partials.values.reserve(count * width_);
    for (Index split = 0; split < count; ++split) {
      const Index at = split_index(problem_, row, split);
      if (const double lse = split_lse.at(at); !marks_empty(problem_, lse))
        partials.add(lse / input_factor_, split_out, at);
    }
    return partials;
  }

  const Problem& problem_;
  const MergeTaps& tap_;
  Index width_, rows_, block_rows_;
  double input_factor_, output_factor_;
  Interval empty_row_;
  RoundingPoint step_;
};

}  // namespace

Index written_splits(const Problem& problem, Index row) {
  if (!problem.has("valid_splits")) return problem.dim("S");
  return static_cast<Index>(problem.input("valid_splits").at(row / problem.dim("H")));
}

bool marks_empty(const Problem& problem, double lse) {
  return lse == -kInfinity || (lse == kInfinity && problem.parameters.word("empty_split") == "inf");
}

Oracle make_merge_oracle(const Scene<MergeTaps>& scene) { return oracle_of<MergeOracle>(scene); }

}  // namespace kassay::mla
