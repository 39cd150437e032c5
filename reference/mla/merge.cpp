#include "kassay/reference/mla/merge.h"

#include <algorithm>

#include "kassay/reference/mla/lse.h"

namespace kassay::mla {
namespace {

class MergeOracle {
 public:
  MergeOracle(const Problem& problem, const Variant& variant)
      : problem_(problem),
        variant_(variant),
        splits_(problem.dim("S")),
        heads_(problem.dim("H")),
        width_(problem.dim("Dv")),
        rows_(problem.dim("tokens") * heads_),
        block_rows_(std::max<Index>(32768 / std::max<Index>(splits_ * width_, 64), 1)),
        input_factor_(base_factor(problem.parameters.word("split_lse_base"))),
        output_factor_(base_factor(problem.parameters.word("lse_base"))),
        infinity_is_empty_(problem.parameters.word("empty_split") == "inf"),
        empty_row_(empty_mark(problem.parameters.word("empty_row"))),
        // A weight, a product and a sum for each split.
        stepwise_error_(variant.is("stepwise") ? format_of(problem.dtype("T")).unit_roundoff() : 0) {}

  [[nodiscard]] Index blocks() const { return ceil_div(rows_, block_rows_); }

  void expect(Index block, const Sink& sink) const {
    const Index first = block * block_rows_, count = std::min(block_rows_, rows_ - first);
    IntervalRow lse(count);
    for (Index i = 0; i < count; ++i) {
      IntervalRow out(width_);
      lse.set(i, stored_lse(merge_row(first + i, out), output_factor_, empty_row_));
      sink(out.as("out", (first + i) * width_));
    }
    if (problem_.has("lse")) sink(lse.as("lse", first));
  }

 private:
  [[nodiscard]] Partials read(Index row) const {
    const Index token = row / heads_;
    Index count = splits_;
    if (problem_.has("valid_splits")) {
      count = static_cast<Index>(problem_.input("valid_splits").at(token));
    }
    if (variant_.is("unwritten-split-merged") && count < splits_) return {{{kNaN}}};
    if (variant_.is("last-split-dropped") && count > 1) --count;
    const bool keeps_empty = variant_.is("empty-split-leaks");
    Partials partials;
    for (Index split = 0; split < count; ++split) {
      const Index at = (token * splits_ + split) * heads_ + row % heads_;
      double lse = problem_.input("split_lse").at(at) / input_factor_;
      if (lse == kInfinity && infinity_is_empty_) lse = variant_.is("inf-not-empty") ? kNaN : -kInfinity;
      if (lse == -kInfinity && !keeps_empty) continue;
      partials.splits.push_back({lse, problem_.input("split_out").values(at * width_, width_)});
    }
    return partials;
  }

  // Gives the LSE, in base e.
  Interval merge_row(Index row, IntervalRow& out) const {
    const Partials partials = read(row);
    const auto everywhere = [&](Interval answer, Interval lse) {
      out.fill([answer](Index) { return answer; });
      return lse;
    };
    const auto has = [&](auto test) {
      return std::ranges::any_of(partials.splits, test, &Partials::Split::lse);
    };
    if (has([](double lse) { return std::isnan(lse); })) return everywhere(kMustBeNaN, anything(kNaN));
    if (has([](double lse) { return lse > kF32Max / 2; })) return everywhere(anything(), anything());
    const double lse = partials.lse();
    if (lse == -kInfinity) {
      if (variant_.is("empty-row-nan")) return everywhere(kMustBeNaN, anything());
      return everywhere(variant_.is("empty-split-leaks") ? anything() : exactly(0), exactly(lse));
    }

    if (variant_.is("no-maximum") && leaves_exp_range(lse))
      return everywhere(without_maximum(lse), anything());

    const auto count = static_cast<double>(partials.splits.size());
    // A running maximum rescales once a split; the weights may come from the rounded total LSE instead.
    const double steps =
        (kMathError + 3 * kU + stepwise_error_) * (count + 3) + kLogError * (2 + std::log(count));
    // A change of base rounds each LSE, and the total is rounded before it is subtracted.
    const double lse_error = steps + 4 * kU * std::fabs(lse);
    if (lse_error > 1) return everywhere(anything(), around(lse, lse_error));
    std::vector<double> weights = partials.weights();
    if (variant_.is("splits-averaged")) std::ranges::fill(weights, 1 / count);

    std::vector<double> sum(width_), radius(width_);
    for (std::size_t s = 0; s < weights.size(); ++s) {
      const double weight = weights[s], gap = std::min(lse - partials.splits[s].lse, 200.0);
      const double underflow =
          std::max(kF32MinNormal, stepwise_error_ * format_of(problem_.dtype("T")).min_normal);
      const double error = weight * std::expm1(2 * lse_error + exp_error(gap) + 3 * kU * gap) +
                           std::min(2 * weight, underflow);
      const double* values = partials.splits[s].out.data();
      for (Index c = 0; c < width_; ++c) {
        sum[c] += weight * values[c];
        radius[c] += error * std::fabs(values[c]) + 2 * underflow;
      }
    }
    out.fill([&](Index c) { return around(sum[c], radius[c]); });
    for (Index c = 0; c < width_; ++c) {
      if (!(std::fabs(sum[c]) + radius[c] < kF32Max / count)) out.set(c, beyond_range(partials, c));
    }
    return around(lse, lse_error);
  }

  static Interval beyond_range(const Partials& partials, Index column) {
    const auto is_nan = [&](const Partials::Split& split) { return std::isnan(split.out[column]); };
    return std::ranges::any_of(partials.splits, is_nan) ? kMustBeNaN : anything();
  }

  const Problem& problem_;
  const Variant& variant_;
  Index splits_, heads_, width_, rows_, block_rows_;
  double input_factor_, output_factor_;
  bool infinity_is_empty_;
  Interval empty_row_;
  double stepwise_error_;
};

}  // namespace

double Partials::lse() const {
  double top = -kInfinity, sum = 0;
  for (const Split& split : splits) top = at_least(split.lse, top);
  if (top == -kInfinity) return top;
  for (const Split& split : splits) sum += std::exp(split.lse - top);
  return top + std::log(sum);
}

std::vector<double> Partials::weights() const {
  const double total = lse();
  std::vector<double> weights;
  for (const Split& split : splits) weights.push_back(std::exp(split.lse - total));
  return weights;
}

std::vector<Behaviour> merge_bugs() {
  return {
      {"splits-averaged", "Matches if the splits are averaged, not weighted by their LSEs."},
      {"last-split-dropped", "Matches if the last split is left out."},
      {"empty-row-nan", "Matches if a row whose splits are all empty gives NaN, from -Inf minus -Inf."},
      {"empty-split-leaks", "Matches if an empty split's values are multiplied by zero, not skipped."},
      {"no-maximum", "Matches if no maximum is subtracted before exp, which then overflows or underflows."},
      {"inf-not-empty", "Matches if a split marked +Inf is not taken as empty."},
      {"unwritten-split-merged", "Matches if valid_splits is ignored and unwritten splits are merged."}};
}

Oracle make_merge_oracle(const Problem& problem, const Variant& variant) {
  const MergeOracle oracle(problem, variant);
  return {oracle.blocks(), [oracle](Index block, const Sink& sink) { oracle.expect(block, sink); }};
}

}  // namespace kassay::mla
