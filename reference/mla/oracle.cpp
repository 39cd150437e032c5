#include "kassay/reference/mla/oracle.h"

#include <algorithm>
#include <memory>

#include "kassay/reference/mla/lse.h"
#include "kassay/reference/mla/merge.h"
#include "kassay/reference/mla/rows.h"

namespace kassay::mla {
namespace {

Expected expected_row(const AttendedRow& row, std::string_view output, Index index) {
  Expected expected = row.out.as(output, index * row.out.size());
  expected.sigma = row.sigma;
  expected.freedom = row.freedom;
  return expected;
}

Expected expected_scalar(const Interval& x, std::string_view output, Index index) {
  return {output, index, {&x.exact, 1}, {&x.lo, 1}, {&x.hi, 1}};
}

std::string mark_of(const Problem& problem, const Variant& variant, const char* parameter) {
  return variant.is("empty-lse-zero") ? "0" : problem.parameters.word(parameter);
}

class SplitOracle {
 public:
  SplitOracle(const Problem& problem, const Variant& variant, const TensorMap& outputs)
      : blocks_(problem, variant),
        outputs_(outputs),
        heads_(problem.dim("H")),
        width_(problem.dim("Dv")),
        partition_{problem.dim("S"), problem.parameters.integer("tile"),
                   problem.parameters.word("partition") == "interleaved"},
        pinned_(problem.parameters.word("partition") != "any" || partition_.splits == 1),
        factor_(base_factor(problem.parameters.word("lse_base"))),
        mark_(mark_of(problem, variant, "empty_split")),
        stored_(problem.dtype("split_out")),
        stored_roundoff_(format_of(stored_).unit_roundoff() *
                         (variant.rounding(stored_) == Rounding::Truncate ? 2 : 1)),
        truncates_(variant.halves == Rounding::Truncate),
        out_shape_{problem.dim("tokens"), heads_, width_},
        lse_shape_{problem.dim("tokens"), heads_} {}

  [[nodiscard]] Index blocks() const { return blocks_.count(); }

  void expect(Index number, const Sink& sink) const {
    const RowBlocks::Block block = blocks_.at(number);
    if (pinned_ || outputs_.empty()) return expect_each_split(block, sink);
    std::vector<AttendedRow> rows = blocks_.attend(block);
    for (Index i = 0; i < block.rows; ++i) expect_merged(block.first_row + i, rows[i], sink);
  }

 private:
  [[nodiscard]] Index index_of(Index row, Index split) const {
    return (row / heads_ * partition_.splits + split) * heads_ + row % heads_;
  }

  // The judge excuses a truncating kernel's bias only in 16-bit outputs, so here σ must cover it.
  void cover_truncation(AttendedRow& row) const {
    if (!truncates_) return;
    for (double& sigma : row.sigma) sigma *= 3;
  }

  void expect_each_split(const RowBlocks::Block& block, const Sink& sink) const {
    for (Index split = 0; split < partition_.splits; ++split) {
      std::vector<AttendedRow> rows = blocks_.attend(block, partition_, split);
      // A merge can skip a split by the sequence's length, but not one whose keys are merely masked.
      const bool skippable = mark_ != "unwritten" || partition_.keys_of(split, block.sequence.keys).empty();
      const Interval mark = skippable ? empty_mark(mark_) : exactly(-kInfinity);
      for (Index i = 0; i < block.rows; ++i) {
        AttendedRow& row = rows[i];
        Interval lse = stored_lse(row.lse, factor_, mark);
        if (row.lse.hi == -kInfinity) row.set_all(anything());
        if (!pinned_) {
          // Any split may be empty or hold any of the keys. The exact values are one right answer.
          row.out.fill([&](Index c) { return anything(row.out[c].exact); });
          row.sigma.clear();
          lse = anything(lse.exact);
        }
        if (stored_ == DType::F32) cover_truncation(row);
        sink(expected_row(row, "split_out", index_of(block.first_row + i, split)));
        sink(expected_scalar(lse, "split_lse", index_of(block.first_row + i, split)));
      }
    }
  }

  [[nodiscard]] bool is_empty(double lse) const {
    return lse == -kInfinity || (mark_ == "unwritten" ? std::isnan(lse) : lse == empty_mark(mark_).exact);
  }

  // Whatever the partition, a split that is not empty has been written, and its LSE is at most the row's.
  // NaN is left for the merged values to show.
  Partials expect_written(Index row, const AttendedRow& whole, const Sink& sink) const {
    const bool judged = std::isfinite(whole.out[0].exact + whole.out[0].hi);
    const double most = whole.lse.hi * factor_;
    Partials partials;
    IntervalRow out(width_);
    for (Index split = 0; split < partition_.splits; ++split) {
      const Index at = index_of(row, split);
      const double lse = outputs_.at("split_lse").at(at);
      Interval legal_out = anything(), legal_lse = empty_mark(mark_);
      if (!is_empty(lse)) {
        partials.splits.push_back({lse / factor_, outputs_.at("split_out").values(at * width_, width_)});
        if (judged) legal_out = or_nan(any_finite(stored_));
        if (most > -kInfinity) legal_lse = {kNaN, -kF32Max, most};
        if (!judged) legal_lse = anything();
      }
      out.fill([legal_out](Index) { return legal_out; });
      sink(out.as("split_out", at * width_));
      sink(expected_scalar(legal_lse, "split_lse", at));
    }
    return partials;
  }

  // Merges the kernel's partials exactly, and judges the result as attention over all keys.
  void expect_merged(Index row, AttendedRow& whole, const Sink& sink) const {
    const Partials partials = expect_written(row, whole, sink);
    const std::vector<double> weights = partials.weights();
    const double min_normal = format_of(stored_).min_normal;
    std::vector<double> merged(width_), rounding(width_), variance(width_);
    for (std::size_t s = 0; s < weights.size(); ++s) {
      for (Index c = 0; c < width_; ++c) {
        const double value = partials.splits[s].out[c];
        const double error = weights[s] * stored_roundoff_ * at_least(std::fabs(value), min_normal);
        merged[c] += weights[s] * value;
        rounding[c] += std::isfinite(error) ? error : 0;
        variance[c] += std::isfinite(error) ? error * error : 0;
      }
    }
    for (Index c = 0; c < width_; ++c) {
      whole.out.set(c, whole.out[c] + around(0, rounding[c]));
      if (whole.sigma.empty()) continue;
      // Splits that hold equal values round alike, and then their errors add up to that of one.
      const double alike = stored_roundoff_ * whole.out[c].exact;
      whole.sigma[c] = std::sqrt(whole.sigma[c] * whole.sigma[c] +
                                 kRoundingVariance * std::max(variance[c], alike * alike));
    }
    cover_truncation(whole);

    Expected out = expected_row(whole, "merged split_out", row);
    out.derived = merged;
    out.derived_shape = &out_shape_;
    sink(out);
    const double merged_lse = partials.lse() * factor_;
    const Interval legal_lse = stored_lse(whole.lse, factor_, exactly(-kInfinity));
    Expected lse = expected_scalar(legal_lse, "merged split_lse", row);
    lse.derived = {&merged_lse, 1};
    lse.derived_shape = &lse_shape_;
    sink(lse);
  }

  RowBlocks blocks_;
  const TensorMap& outputs_;
  Index heads_, width_;
  Partition partition_;
  bool pinned_;
  double factor_;
  std::string mark_;
  DType stored_;
  double stored_roundoff_;
  bool truncates_;
  Shape out_shape_, lse_shape_;
};

}  // namespace

Oracle make_attention_oracle(const Problem& problem, const Variant& variant) {
  const auto blocks = std::make_shared<const RowBlocks>(problem, variant);
  const double factor = base_factor(problem.parameters.word("lse_base"));
  const Interval mark = empty_mark(mark_of(problem, variant, "empty_row"));
  return {blocks->count(),
          [blocks, factor, mark, has_lse = problem.has("lse")](Index number, const Sink& sink) {
            const RowBlocks::Block block = blocks->at(number);
            const std::vector<AttendedRow> rows = blocks->attend(block);
            IntervalRow lse(block.rows);
            for (Index i = 0; i < block.rows; ++i) {
              sink(expected_row(rows[i], "out", block.first_row + i));
              lse.set(i, stored_lse(rows[i].lse, factor, mark));
            }
            if (has_lse) sink(lse.as("lse", block.first_row));
          }};
}

Oracle make_split_oracle(const Problem& problem, const Variant& variant, const TensorMap& outputs) {
  const auto oracle = std::make_shared<const SplitOracle>(problem, variant, outputs);
  return {oracle->blocks(), [oracle](Index block, const Sink& sink) { oracle->expect(block, sink); }};
}

}  // namespace kassay::mla
