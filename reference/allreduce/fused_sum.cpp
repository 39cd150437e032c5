#include "kassay/reference/allreduce/fused_sum.h"

#include <set>

namespace kassay::allreduce {
namespace {

// A ring does not agree with an fp32 sum throughout a run in which another ring differs from it this often.
constexpr Index kEvidence = 40;

bool holds(const IntervalRow& legal, const Rounder round, const std::vector<double>& stored) {
  Index misses = 0;
  for (Index i = 0; i < legal.size(); ++i)
    misses += Index{stored[i] < round(legal[i].lo)} + Index{stored[i] > round(legal[i].hi)};
  return misses == 0;
}

}  // namespace

FusedSum::FusedSum(Addends ranks, std::vector<double> residual, DType t)
    : of_ranks_(ranks), terms_(std::move(ranks)), t_(t) {
  terms_.push_back(std::move(residual));
}

Totals FusedSum::totals() const {
  Totals all = of_ranks_;
  all.add(terms_.back());
  return all;
}

IntervalRow FusedSum::in_fp32() const { return sum_in_any_order(totals(), DType::F32); }

IntervalRow FusedSum::with_ranks_rounded(Rounding mode) const {
  return round_and_add(sum_in_any_order(of_ranks_, DType::F32), mode);
}

IntervalRow FusedSum::by_ring(Rounding mode) const {
  return round_and_add(sum_in_any_order(of_ranks_, t_, mode), mode);
}

void FusedSum::expect_ring(const IntervalRow& s, Index first, const std::vector<double>& stored,
                           const Sink& sink) const {
  const Totals all = totals();
  if (!stored.empty() && looks_truncated(terms_, all, t_, stored))
    return sink(in_fp32().as("residual_out", first));
  sink(RingNoise(terms_, all, t_).added_to(s.as("residual_out", first)));
}

IntervalRow FusedSum::round_and_add(IntervalRow over_ranks, Rounding mode) const {
  IntervalRow& s = over_ranks;
  s.fill([&s, residual = terms_.back().data(), round = Rounder(t_, mode)](Index i) {
    const Interval sum = flushed(rounded(s[i], round)) + flushed(exactly(residual[i]));
    return flushed(hull(sum, {0, static_cast<float>(sum.lo), static_cast<float>(sum.hi)}));
  });
  for (Index i = 0; i < s.size(); ++i) {
    // An overflow that may or may not happen has met the opposite infinity.
    if (std::isnan(s[i].lo) != std::isnan(s[i].hi)) s.set(i, anything());
  }
  return over_ranks;
}

void FusedSum::narrow(IntervalRow& s, const std::vector<double>& stored, Rounding mode,
                      bool reads_stored) const {
  if (std::optional<IntervalRow> sum = reads_stored ? std::nullopt : fp32_sum_behind(stored, mode)) {
    s = *std::move(sum);
    return;
  }
  const double ulps_away = reads_stored ? 0 : mode == Rounding::Truncate ? 1 : 0.5;
  s.fill([&, round = Rounder(t_, mode)](Index i) {
    const Interval x = s[i];
    // A stored value that is wrong or not finite says nothing about s.
    const bool telling =
        std::fabs(x.exact + stored[i]) < kInfinity && round(x.lo) <= stored[i] && stored[i] <= round(x.hi);
    const double centre = telling ? stored[i] : 0,
                 radius = telling ? ulps_away * round.ulp(centre) : kInfinity;
    const auto limit = [=](double end) { return at_most(at_least(end, centre - radius), centre + radius); };
    return Interval{limit(x.exact), limit(x.lo), limit(x.hi)};
  });
}

// An fp32 sum is one of a ring's outcomes. Where the stored values show one, s is known to far less than an
// ULP.
std::optional<IntervalRow> FusedSum::fp32_sum_behind(const std::vector<double>& stored, Rounding mode) const {
  if (differences_from_a_ring(stored, mode) < kEvidence) return std::nullopt;
  std::optional<IntervalRow> agreeing;
  for (const Rounding store : std::set{Rounding::NearestEven, mode}) {
    for (const bool round_ranks : {false, true}) {
      IntervalRow sum = round_ranks ? with_ranks_rounded(store) : in_fp32();
      if (!holds(sum, Rounder(t_, store), stored)) continue;
      if (agreeing) sum.fill([&](Index i) { return hull((*agreeing)[i], sum[i]); });
      agreeing = std::move(sum);
    }
  }
  return agreeing;
}

// From the ring that starts at rank 0.
Index FusedSum::differences_from_a_ring(const std::vector<double>& stored, Rounding mode) const {
  const Rounder round(t_, mode);
  const Index size = std::ssize(stored);
  std::vector<double> sum(size);
  for (const std::vector<double>& term : terms_) {
    for (Index i = 0; i < size; ++i) sum[i] = round(sum[i] + term[i]);
  }
  Index differences = 0;
  for (Index i = 0; i < size; ++i) differences += Index{sum[i] != stored[i]};
  return differences;
}

}  // namespace kassay::allreduce
