#include "kassay/reference/allreduce/fused_sum.h"

#include <set>

#include "kassay/reference/error/arithmetic.h"
#include "kassay/reference/error/sums/ring_noise.h"
#include "kassay/reference/op/yield.h"

namespace kassay::allreduce {
namespace {

bool holds(const Value& legal, const Rounder round, const std::vector<double>& stored) {
  Index misses = 0;
  for (Index i = 0; i < legal.size(); ++i)
    misses += Index{stored[i] < round(legal[i].lo)} + Index{stored[i] > round(legal[i].hi)};
  return misses == 0;
}

}  // namespace

FusedSum::FusedSum(Addends ranks, std::vector<double> residual, Extent extent, DType t)
    : of_ranks_(ranks), terms_(std::move(ranks)), extent_(extent), t_(t) {
  terms_.push_back(std::move(residual));
}

Totals FusedSum::totals() const {
  Totals all = of_ranks_;
  all.add(terms_.back());
  return all;
}

Value FusedSum::total(RankSum way, Rounding mode) const {
  if (way == RankSum::Fp32) return sum_in_any_order(totals(), DType::F32).reshaped(extent_);
  const Value ranks =
      way == RankSum::Ring ? sum_in_any_order(of_ranks_, t_, mode) : sum_in_any_order(of_ranks_, DType::F32);
  const RoundingPoint round(Rounds::Taken, t_, mode);
  return add(round(ranks.reshaped(extent_)), Value::given(terms_.back(), extent_), Grouping::AsWritten);
}

void FusedSum::expect_ring(const Value& s, Index first, const std::vector<double>& stored,
                           const Sink& sink) const {
  const Totals all = totals();
  if (!stored.empty() && looks_truncated(terms_, all, t_, stored))
    return yield(sink, total(RankSum::Fp32, Rounding::NearestEven), {"residual_out", first});
  const auto [noisy, freedom] = with_ring_noise(s, terms_, all, t_);
  yield(sink, noisy, {.output = "residual_out", .first = first, .freedom = freedom, .independent = true});
}

Value FusedSum::narrowed(const Value& s, const std::vector<double>& stored, Rounding mode,
                         bool reads_back) const {
  if (std::optional<Value> sum = reads_back ? std::nullopt : fp32_sum_behind(stored, mode))
    return *std::move(sum);
  return given_stored(s, stored, t_, mode, reads_back);
}

// An fp32 sum is one of a ring's outcomes. Where the stored values show one, s is known to far less than an
// ULP.
std::optional<Value> FusedSum::fp32_sum_behind(const std::vector<double>& stored, Rounding mode) const {
  if (!sums::differs_from_rings(terms_, t_, mode, stored)) return std::nullopt;
  std::optional<Value> agreeing;
  for (const Rounding store : std::set{Rounding::NearestEven, mode}) {
    for (const RankSum way : {RankSum::Fp32, RankSum::Rounded}) {
      const Value sum = total(way, store);
      if (holds(sum, Rounder(t_, store), stored)) agreeing = agreeing ? either(*agreeing, sum) : sum;
    }
  }
  return agreeing;
}

}  // namespace kassay::allreduce
