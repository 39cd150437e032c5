#include <algorithm>
#include <set>

#include "kassay/reference/allreduce/oracle.h"
#include "kassay/reference/allreduce/ring_noise.h"
#include "kassay/reference/core/text.h"
#include "kassay/reference/norm/row.h"

namespace kassay::allreduce {
namespace {

// Short rows are taken several at a time.
constexpr Index kBlockElements = 2048;
// A ring does not agree by chance with an fp32 sum in this many elements where another ring differs from it.
constexpr Index kEvidence = 40;

// A convention's name lists its rounding points: "round-ranks-sum-norm".
bool has_point(const Variant& variant, const char* point) {
  return contains(split(variant.convention, '-'), point);
}

// R(sum) + residual, in fp32.
IntervalRow round_and_add(IntervalRow sum, const Rounder round, const std::vector<double>& residual) {
  sum.fill([&, to_f32 = Rounder(DType::F32)](Index i) {
    const Interval s = flushed(rounded(sum[i], round)) + flushed(exactly(residual[i]));
    // An overflow that may or may not happen meets the opposite infinity.
    if (std::isnan(s.lo) != std::isnan(s.hi)) return anything();
    return flushed(hull(s, rounded(s, to_f32)));
  });
  return sum;
}

bool holds(const IntervalRow& legal, const Rounder round, const std::vector<double>& stored) {
  Index misses = 0;
  for (Index i = 0; i < legal.size(); ++i)
    misses += Index{stored[i] < round(legal[i].lo)} + Index{stored[i] > round(legal[i].hi)};
  return misses == 0;
}

class FusedOracle {
 public:
  FusedOracle(const Problem& problem, const Variant& variant, const TensorMap& outputs)
      : problem_(problem),
        variant_(variant),
        t_(problem.dtype("T")),
        round_(variant.rounder(t_)),
        m_(problem.dim("m")),
        n_(problem.dim("n")),
        block_rows_(ceil_div(kBlockElements, n_)),
        ring_(has_point(variant, "ring")),
        round_ranks_(has_point(variant, "ranks")),
        kernel_sums_(outputs.contains("residual_out") ? &outputs.at("residual_out") : nullptr),
        normaliser_(problem, variant, has_point(variant, "norm")),
        sum_point_(t_, variant, has_point(variant, "sum")),
        y_point_(t_, variant, has_point(variant, "y")) {
    if (problem.has("q")) quantiser_.emplace(problem, variant, outputs);
  }

  [[nodiscard]] Index blocks() const { return ceil_div(m_, block_rows_); }

  void expect(Index block, const Sink& sink) const {
    const Index row = block * block_rows_, first = row * n_, count = std::min(block_rows_, m_ - row) * n_;
    Terms terms{read_ranks(problem_, variant_, first, count),
                problem_.input("residual").values(first, count)};
    if (variant_.is("residual-per-rank")) {
      for (double& value : terms.residual) value *= static_cast<double>(problem_.world());
    }
    const auto without_residual = [&] { return add({terms.ranks, std::vector<double>(count)}); };

    IntervalRow s = add(terms);
    if (variant_.is("residual-out-is-sum")) {
      sink(without_residual().as("residual_out", first));
    } else if (ring_) {
      expect_ring(terms, first, s, sink);
    } else {
      sink(s.as("residual_out", first));
    }
    if (variant_.is("norm-of-sum")) s = without_residual();

    IntervalRow y(count);
    sum_point_.apply(s);
    normaliser_.apply(s, y);
    if (!quantiser_) return sink(y.as("y", first));
    y_point_.apply(y);
    quantiser_->smooth(y);
    quantiser_->expect(y, row, sink);
  }

 private:
  struct Terms {
    [[nodiscard]] Addends all() const {
      Addends addends = ranks;
      addends.push_back(residual);
      return addends;
    }

    Addends ranks;
    std::vector<double> residual;
  };

  [[nodiscard]] IntervalRow add(const Terms& terms) const {
    if (!ring_) return add_in_fp32(terms, round_ranks_, round_);
    return round_and_add(sum_in_any_order(Totals(terms.ranks), t_, variant_.halves), round_, terms.residual);
  }

  static IntervalRow add_in_fp32(const Terms& terms, bool round_ranks, const Rounder& round) {
    if (!round_ranks) return sum_in_any_order(Totals(terms.all()), DType::F32);
    return round_and_add(sum_in_any_order(Totals(terms.ranks), DType::F32), round, terms.residual);
  }

  // A ring's s is so uncertain that it would excuse faults in the norm. So residual_out is judged first, and
  // s is then narrowed to what agrees with it.
  void expect_ring(const Terms& terms, Index first, IntervalRow& s, const Sink& sink) const {
    if (variant_.halves == Rounding::Truncate) {
      sink(s.as("residual_out", first));
    } else {
      const Addends all = terms.all();
      sink(RingNoise(all, Totals(all), t_).added_to(s.as("residual_out", first)));
    }
    if (kernel_sums_ == nullptr) return;
    const std::vector<double> stored = kernel_sums_->values(first, s.size());
    if (!sum_point_.certain() && narrow_to_fp32_sum(terms, stored, s)) return;
    const double reach = sum_point_.certain() ? 0 : variant_.halves == Rounding::Truncate ? 1 : 0.5;
    s.fill([&](Index i) {
      const Interval near = around(stored[i], reach * round_.ulp(stored[i]));
      if (!std::isfinite(s[i].exact + stored[i])) return s[i];
      const auto limit = [near](double x) { return at_most(at_least(x, near.lo), near.hi); };
      return Interval{limit(s[i].exact), limit(s[i].lo), limit(s[i].hi)};
    });
  }

  // If residual_out shows that the ranks were in fact added in fp32, s is known far better than from its
  // stored value. False if it does not.
  bool narrow_to_fp32_sum(const Terms& terms, const std::vector<double>& stored, IntervalRow& s) const {
    std::optional<IntervalRow> agreeing;
    for (const Rounding mode : std::set{Rounding::NearestEven, variant_.halves}) {
      const Rounder round(t_, mode);
      for (const bool round_ranks : {false, true}) {
        IntervalRow sum = add_in_fp32(terms, round_ranks, round);
        if (!holds(sum, round, stored)) continue;
        if (agreeing) sum.fill([&](Index i) { return hull((*agreeing)[i], sum[i]); });
        agreeing = std::move(sum);
      }
    }
    if (!agreeing || differences_from_a_ring(terms, stored) < kEvidence) return false;
    s = *std::move(agreeing);
    return true;
  }

  [[nodiscard]] Index differences_from_a_ring(const Terms& terms, const std::vector<double>& stored) const {
    std::vector<double> sum(stored.size());
    for (const std::vector<double>& term : terms.all()) {
      for (std::size_t i = 0; i < sum.size(); ++i) sum[i] = round_(sum[i] + term[i]);
    }
    Index differences = 0;
    for (std::size_t i = 0; i < sum.size(); ++i) differences += Index{sum[i] != stored[i]};
    return differences;
  }

  const Problem& problem_;
  const Variant& variant_;
  DType t_;
  Rounder round_;
  Index m_, n_, block_rows_;
  bool ring_, round_ranks_;
  const Tensor* kernel_sums_;
  norm::Normaliser normaliser_;
  std::optional<norm::Quantiser> quantiser_;
  norm::RoundingPoint sum_point_, y_point_;
};

}  // namespace

Oracle make_fused_oracle(const Problem& problem, const Variant& variant, const TensorMap& outputs) {
  const auto oracle = std::make_shared<const FusedOracle>(problem, variant, outputs);
  return {oracle->blocks(), [oracle](Index block, const Sink& sink) { oracle->expect(block, sink); }};
}

}  // namespace kassay::allreduce
