#include "kassay/reference/allreduce/ring_noise.h"

#include <algorithm>
#include <array>

#include "kassay/reference/cases/random.h"

namespace kassay::allreduce {
namespace {

// A ring errs away from zero in at least about half of the elements that are best rounded that way.
constexpr Index kOneSidedErrors = 64;

// A term that has one value in many elements is rounded the same way in all of them.
bool is_repetitive(const std::vector<double>& x, const std::vector<Index>& elements) {
  constexpr Random kHash(0);
  std::array<Index, 256> counts{};
  for (const Index i : elements)
    counts[kHash.bits(std::bit_cast<Index>(std::fabs(x[i]))) % counts.size()] += Index{x[i] != 0};
  return std::ranges::max(counts) > std::ssize(elements) / 8 + 3;
}

// The wanted elements whose rounding errors behave as noise.
template <class Wanted>
std::vector<Index> noisy_elements(const Addends& addends, const Totals& totals, DType dtype, Wanted wanted) {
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

  std::vector<Index> elements;
  const double unit_roundoff = format_of(dtype).unit_roundoff();
  for (Index i = 0; i < size; ++i) {
    // The interval says all about exact partial sums and flushed ones.
    const bool rounds = totals.reach(i) * unit_roundoff > totals.granule[i] && totals.nonzero[i] > 2 &&
                        totals.granule[i] >= kF32MinNormal;
    if (wanted(i) && rounds && std::fabs(drift[i]) <= ulp[i] / 2) elements.push_back(i);
  }
  if (std::ranges::any_of(addends, [&](const auto& x) { return is_repetitive(x, elements); })) return {};
  return elements;
}

}  // namespace

RingNoise::RingNoise(const Addends& addends, const Totals& totals, DType dtype)
    : sigma_(totals.sum.size(), kInfinity) {
  const Rounder grid(dtype);
  // Where terms cancel, the noise depends on the unknown order, and would drown a bias.
  const auto uncancelled = [&](Index i) { return grid.ulp(totals.sum[i]) == grid.ulp(totals.reach(i)); };
  for (const Index i : noisy_elements(addends, totals, dtype, uncancelled)) {
    // Every hop but the last, at the coarsest grid.
    sigma_[i] = grid.ulp(totals.sum[i]) * std::sqrt((totals.nonzero[i] - 2) / 12);
    ++covered_;
  }
}

Expected RingNoise::added_to(Expected expected) const {
  if (covered_ == 0) return expected;
  expected.sigma = sigma_;
  expected.freedom = covered_;
  expected.independent = true;
  return expected;
}

bool looks_truncated(const Addends& addends, const Totals& totals, DType dtype,
                     const std::vector<double>& stored) {
  for (Index i = 0; i < std::ssize(stored); ++i) {
    const double fp32_error = roundings(kMostRanks) * totals.reach(i);
    if (std::fabs(stored[i]) > std::fabs(totals.sum[i]) + fp32_error) return false;
  }
  const auto rounds_away = [&, round = Rounder(dtype)](Index i) {
    return std::fabs(round(totals.sum[i])) > std::fabs(totals.sum[i]);
  };
  return std::ssize(noisy_elements(addends, totals, dtype, rounds_away)) >= kOneSidedErrors;
}

}  // namespace kassay::allreduce
