#include "kassay/reference/mla/splits.h"

#include "kassay/reference/attention/lse.h"
#include "kassay/reference/attention/oracle.h"
#include "kassay/reference/attention/partials.h"
#include "kassay/reference/error/attention/merge.h"
#include "kassay/reference/op/yield.h"

namespace kassay::mla {
namespace {

using attention::AttendedRow, attention::AttentionTaps, attention::Partials, attention::Partition,
    attention::RowBlocks;
using attention::base_factor, attention::empty_mark, attention::split_index, attention::stored_lse;

Expected expected_scalar(const Interval& x, std::string_view output, Index index) {
  return {output, index, {&x.exact, 1}, {&x.lo, 1}, {&x.hi, 1}};
}

class SplitOracle {
 public:
  explicit SplitOracle(const Scene<AttentionTaps>& scene)
      : problem_(scene.problem),
        blocks_(scene),
        outputs_(scene.outputs),
        width_(problem_.dim("Dv")),
        partition_{problem_.dim("S"), problem_.parameters.integer("tile"),
                   problem_.parameters.word("partition") == "interleaved"},
        pinned_(problem_.parameters.word("partition") != "any" || partition_.splits == 1),
        factor_(base_factor(problem_.parameters.word("lse_base"))),
        mark_(problem_.parameters.word("empty_split")),
        empty_lse_(scene.taps.empty_lse(empty_mark(mark_))),
        masked_lse_(mark_ == "unwritten" ? scene.taps.empty_lse(exactly(-kInfinity)) : empty_lse_),
        stored_(problem_.dtype("split_out")),
        store_rounding_(scene.variant.rounding(stored_)),
        out_shape_{problem_.dim("tokens"), problem_.dim("H"), width_},
        lse_shape_{problem_.dim("tokens"), problem_.dim("H")} {}

  [[nodiscard]] Index blocks() const { return blocks_.count(); }

  void expect(Index number, const Sink& sink) const {
    const RowBlocks::Block block = blocks_.at(number);
    if (pinned_ || outputs_.empty()) return expect_each_split(block, sink);
    const std::vector<AttendedRow> rows = blocks_.attend(block);
    for (std::size_t i = 0; i < rows.size(); ++i) expect_merged(block.rows[i], rows[i], sink);
  }

 private:
  void expect_each_split(const RowBlocks::Block& block, const Sink& sink) const {
    for (Index split = 0; split < partition_.splits; ++split) {
      std::vector<AttendedRow> rows = blocks_.attend(block, partition_, split);
      // A merge can skip a split by the sequence's length, but not one whose keys are merely masked.
      const Interval mark = partition_.keys_of(split, block.sequence.keys).empty() ? empty_lse_ : masked_lse_;
      for (std::size_t i = 0; i < rows.size(); ++i) {
        AttendedRow& row = rows[i];
        Interval lse = stored_lse(row.lse, factor_, mark);
        if (row.lse.hi == -kInfinity) row.out = filled(row.out.extent(), kAnyValue);
        if (!pinned_) {
          // Any split may be empty or hold any of the keys. The exact values are one right answer.
          const auto open = [](Interval x) { return std::isnan(x.exact) ? kAnyValue : unjudged(x.exact); };
          row.out = row.out.without_noise().replaced([open](Index, Interval y) { return open(y); });
          lse = open(lse);
        }
        const Index at = split_index(problem_, block.rows[i], split);
        yield(sink, row.out, run_of(row, "split_out", at));
        sink(expected_scalar(lse, "split_lse", at));
      }
    }
  }

  [[nodiscard]] bool is_empty(double lse) const {
    return lse == -kInfinity || lse == masked_lse_.lo || (mark_ == "unwritten" && std::isnan(lse));
  }

  // Whatever the partition, a split that is not empty has been written, and its LSE is at most the row's.
  // NaN is left for the merged values to show.
  Partials expect_written(Index row, const AttendedRow& whole, const Sink& sink) const {
    const bool judged = std::isfinite(whole.out[0].exact + whole.out[0].hi);
    const double most = whole.lse.hi * factor_;
    Partials partials(width_);
    for (Index split = 0; split < partition_.splits; ++split) {
      const Index at = split_index(problem_, row, split);
      const double lse = outputs_.at("split_lse").at(at);
      Interval legal_out = kAnyValue, legal_lse = empty_lse_;
      // In a row that must be NaN, a split that says so cannot be told from one that was left unwritten.
      if (!is_empty(lse) || (std::isnan(lse) && std::isnan(whole.lse.exact))) {
        partials.add(lse / factor_, outputs_.at("split_out"), at);
        if (judged) legal_out = or_nan(any_finite(stored_));
        if (most > -kInfinity) legal_lse = {kNaN, -kF32Max, most};
        if (!judged) legal_lse = kAnyValue;  // The merged values count as unjudged, or must be NaN.
      }
      yield(sink, filled({1, width_}, legal_out), {"split_out", at * width_});
      sink(expected_scalar(legal_lse, "split_lse", at));
    }
    return partials;
  }

  // Merges the kernel's partials exactly, and judges the result as attention over all keys.
  void expect_merged(Index row, const AttendedRow& whole, const Sink& sink) const {
    const Partials partials = expect_written(row, whole, sink);
    const std::vector<double> merged = partials.merged();
    Expected out = run_of(whole, "merged split_out", row);
    out.derived = merged;
    out.derived_shape = &out_shape_;
    out.derived_from = "split_out";
    yield(sink,
          attention::with_stored_parts(whole.out, partials.weights(), partials.values, stored_,
                                       store_rounding_),
          out);

    const double merged_lse = partials.total() * factor_;
    const Interval legal_lse = stored_lse(whole.lse, factor_, exactly(-kInfinity));
    Expected lse = expected_scalar(legal_lse, "merged split_lse", row);
    lse.derived = {&merged_lse, 1};
    lse.derived_shape = &lse_shape_;
    lse.derived_from = "split_lse";
    sink(lse);
  }

  const Problem& problem_;
  RowBlocks blocks_;
  const TensorMap& outputs_;
  Index width_;
  Partition partition_;
  bool pinned_;
  double factor_;
  std::string mark_;
  Interval empty_lse_, masked_lse_;
  DType stored_;
  Rounding store_rounding_;
  Shape out_shape_, lse_shape_;
};

}  // namespace

Oracle make_split_oracle(const Scene<AttentionTaps>& scene) { return oracle_of<SplitOracle>(scene); }

}  // namespace kassay::mla
