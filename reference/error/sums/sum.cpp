#include "kassay/reference/error/sums/sum.h"

#include <algorithm>

namespace kassay::sums {
namespace {

// The value of the lowest bit that is set; infinity for zero.
double lowest_bit(double x) {
  const double size = std::fabs(x);
  const auto bits = std::bit_cast<std::uint64_t>(size);
  const double cleared = bits << 12 == 0 ? 0.0 : std::bit_cast<double>(bits & (bits - 1));
  return size == 0 ? kInfinity : size - cleared;
}

// For terms that are not finite, or whose partial sums may pass `limit`. `finite` ignores both.
Interval special_sum(Interval finite, double positive, double negative, double limit, Rounding mode) {
  if (std::isnan(finite.exact)) return kMustBeNaN;
  const bool up = positive > limit, down = negative > limit;
  if (std::isinf(finite.exact)) return up && down ? or_nan(exactly(finite.exact)) : exactly(finite.exact);
  // Truncation saturates, and so loses any amount.
  if ((up && down) || mode == Rounding::Truncate) return unjudged(finite.exact);
  return {finite.exact, down ? -kInfinity : finite.lo, up ? kInfinity : finite.hi};
}

float flush(float x) { return std::fabs(x) < static_cast<float>(kF32MinNormal) ? 0.0F : x; }

}  // namespace

Totals::Totals(const Addends& addends)
    : sum(addends.front().size(), 0.0),
      positive(sum),
      negative(sum),
      granule(sum.size(), kInfinity),
      nonzero(sum) {
  // So that the totals stay in the first cache from one term to the next.
  constexpr Index kPiece = 256;
  for (Index first = 0; first < std::ssize(sum); first += kPiece) {
    for (const std::vector<double>& x : addends)
      add(x.data(), {first, std::min(first + kPiece, std::ssize(sum))});
  }
}

void Totals::add(const std::vector<double>& x) { add(x.data(), {0, std::ssize(sum)}); }

void Totals::add(const double* x, Span part) {
  // In three loops: compilers turn the tests of one term's sign into branches when they see them together.
  const auto each_term = [=](auto update) {
    vector_loop([=] {
      KASSAY_INDEPENDENT_ITERATIONS
      for (Index i = part.begin; i < part.end; ++i) update(i, x[i]);
    });
  };
  each_term([this](Index i, double term) {
    sum[i] += term;
    positive[i] += at_least(term, 0);
  });
  each_term([this](Index i, double term) {
    negative[i] -= at_most(term, 0);
    granule[i] = at_most(lowest_bit(term), granule[i]);
  });
  each_term([this](Index i, double term) { nonzero[i] += term != 0 ? 1 : 0; });
}

Value sum_in_any_order(const Totals& totals, DType accumulator, Rounding mode) {
  const Format& format = format_of(accumulator);
  const double u = format.unit_roundoff();
  const double ulps_per_rounding = mode == Rounding::Truncate ? 1 : 0.5;
  // A partial sum may have grown by the roundings before it.
  const double growth = 1 / (1 - kMostAdditions * 2 * u * ulps_per_rounding);

  const Extent extent{1, std::ssize(totals.sum)};
  Value sum = Value::of(extent, [=, &totals, grid = Rounder(accumulator)](Index i) {
    const double reach = totals.reach(i), terms = totals.nonzero[i], granule = totals.granule[i];
    // Every addition but the last rounds a partial sum. Those are multiples of the granule, so they are exact
    // while they fit in the significand.
    const double roundings = reach * u <= granule ? 0 : at_least(terms - 2, 0);
    const double rounding_error = roundings * ulps_per_rounding * grid.ulp(reach * growth);
    // Each term and each sum that is subnormal in fp32 may be flushed.
    const double flush_error = granule < kF32MinNormal ? 2 * terms * kF32MinNormal : 0;
    const Interval unrounded = around(totals.sum[i], rounding_error + flush_error);
    return hull(unrounded, rounded(unrounded, Rounder(DType::F32)));
  });

  const double safe = format.max / growth;
  const auto is_safe = [&totals, safe](Index i) { return totals.positive[i] + totals.negative[i] <= safe; };
  if (count_where(sum.size(), is_safe) == sum.size()) return sum;
  return sum.replaced([&](Index i, Interval finite) {
    if (is_safe(i)) return finite;
    // Two terms have no partial sum to overflow.
    const double limit = totals.nonzero[i] > 2 ? safe : format_of(DType::F64).max;
    return special_sum(finite, totals.positive[i], totals.negative[i], limit,
                       totals.reach(i) > limit ? mode : Rounding::NearestEven);
  });
}

Value sum_in_turn(const Addends& addends, const std::vector<Index>& first_term) {
  const Index size = std::ssize(first_term), terms = std::ssize(addends);
  std::vector<float> kept(size), without_subnormals(size);
  for (Index begin = 0, end = 0; begin < size; begin = end) {
    while (end < size && first_term[end] == first_term[begin]) ++end;
    for (Index turn = 0; turn < terms; ++turn) {
      const std::vector<double>& x = addends[(first_term[begin] + turn) % terms];
#pragma omp simd
      for (Index i = begin; i < end; ++i) {
        const auto term = static_cast<float>(x[i]);
        kept[i] += term;
        without_subnormals[i] = flush(without_subnormals[i] + flush(term));
      }
    }
  }
  return Value::of({1, size},
                   [&](Index i) { return hull(exactly(kept[i]), exactly(without_subnormals[i])); });
}

}  // namespace kassay::sums
