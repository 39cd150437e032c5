#include "kassay/reference/allreduce/ring_noise.h"

#include <algorithm>

namespace kassay::allreduce {
namespace {

// A term that hardly changes from element to element is rounded the same way in all of them.
bool is_repetitive(const std::vector<double>& x) {
  Index repeats = 0;
  for (std::size_t i = 1; i < x.size(); ++i) repeats += Index{x[i] == x[i - 1]} & Index{x[i] != 0};
  return 8 * repeats > std::ssize(x);
}

}  // namespace

RingNoise::RingNoise(const Addends& addends, const Totals& totals, DType dtype) {
  if (std::ranges::any_of(addends, is_repetitive)) return;
  const Index size = std::ssize(totals.sum);
  const Rounder grid(dtype);
  std::vector<double> ulp(size), drift(size);
  for (Index i = 0; i < size; ++i) ulp[i] = grid.ulp(totals.reach(i));

  // The error if each term is rounded to the coarsest grid on its own, as when one large term absorbs the
  // rest.
  for (const std::vector<double>& x : addends) {
#pragma omp simd
    for (Index i = 0; i < size; ++i) {
      const double shifter = 0x1.8p52 * ulp[i];
      drift[i] += ((x[i] + shifter) - shifter) - x[i];
    }
  }

  sigma_.resize(size);
  const double unit_roundoff = format_of(dtype).unit_roundoff();
  for (Index i = 0; i < size; ++i) {
    // Where terms cancel, the noise depends on the unknown order, and would drown the store's bias.
    const bool uncancelled = grid.ulp(totals.sum[i]) == ulp[i];
    const bool lined_up = std::fabs(drift[i]) > ulp[i] / 2;
    // The interval says all about exact partial sums and flushed ones.
    const bool rounds = totals.reach(i) * unit_roundoff > totals.granule[i] && totals.nonzero[i] > 2 &&
                        totals.granule[i] >= kF32MinNormal;
    const bool covered = uncancelled && !lined_up && rounds;
    // Every hop but the last, at the coarsest grid.
    sigma_[i] = covered ? ulp[i] * std::sqrt((totals.nonzero[i] - 2) / 12) : kInfinity;
    covered_ += covered ? 1 : 0;
  }
}

Expected RingNoise::added_to(Expected expected) const {
  if (covered_ == 0) return expected;
  expected.sigma = sigma_;
  expected.freedom = covered_;
  expected.independent = true;
  return expected;
}

}  // namespace kassay::allreduce
