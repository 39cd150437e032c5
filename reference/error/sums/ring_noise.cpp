#include "kassay/reference/error/sums/ring_noise.h"

#include <algorithm>
#include <array>

#include "kassay/reference/cases/random.h"

namespace kassay::sums {
namespace {

// A ring errs away from zero in at least about half of the elements that are best rounded that way, so it
// errs that way in none of 64 about once in 2^64 runs.
constexpr Index kOneSidedErrors = 64;
// A value that makes up more of a term than this, and three elements more for a short run, is a constant.
// Fitted; docs/rules.md has the method.
constexpr double kRepetitive = 1.0 / 8;
constexpr Index kChanceRepeats = 3;

// A term that has one value in many elements is rounded the same way in all of them.
bool is_repetitive(const std::vector<double>& x, const std::vector<Index>& elements) {
  constexpr Random kHash(0);
  std::array<Index, 256> counts{};
  for (const Index i : elements)
    counts[kHash.bits(std::bit_cast<Index>(std::fabs(x[i]))) % counts.size()] += Index{x[i] != 0};
  return std::ranges::max(counts) >
         static_cast<Index>(kRepetitive * static_cast<double>(elements.size())) + kChanceRepeats;
}

// The error if each term is rounded to the coarsest grid on its own, as when one large term absorbs the rest.
std::vector<double> absorption(const Addends& addends, const Totals& totals, DType dtype) {
  const Index size = std::ssize(totals.sum);
  const Rounder grid(dtype);
  std::vector<double> shifter(size), error(size);
  for (Index i = 0; i < size; ++i) shifter[i] = 0x1.8p52 * grid.ulp(totals.reach(i));
  for (const std::vector<double>& x : addends) {
#pragma omp simd
    for (Index i = 0; i < size; ++i) error[i] += ((x[i] + shifter[i]) - shifter[i]) - x[i];
  }
  return error;
}

// The wanted elements whose rounding errors behave as noise.
template <class Wanted>
std::vector<Index> noisy_elements(const Addends& addends, const Totals& totals, DType dtype,
                                  const std::vector<double>& absorbed, Wanted wanted) {
  const Index size = std::ssize(totals.sum);
  const Rounder grid(dtype);
  std::vector<Index> elements;
  const double unit_roundoff = format_of(dtype).unit_roundoff();
  for (Index i = 0; i < size; ++i) {
    // The interval says all about exact partial sums and flushed ones.
    const bool rounds = totals.reach(i) * unit_roundoff > totals.granule[i] && totals.nonzero[i] > 2 &&
                        totals.granule[i] >= kF32MinNormal;
    if (wanted(i) && rounds && std::fabs(absorbed[i]) <= grid.ulp(totals.reach(i)) / 2) elements.push_back(i);
  }
  if (std::ranges::any_of(addends, [&](const auto& x) { return is_repetitive(x, elements); })) return {};
  return elements;
}

}  // namespace

RingSum with_ring_noise(const Value& sum, const Addends& addends, const Totals& totals, DType dtype) {
  const Rounder grid(dtype);
  // Where terms cancel, the noise depends on the unknown order, and would drown a bias.
  const auto uncancelled = [&](Index i) { return grid.ulp(totals.sum[i]) == grid.ulp(totals.reach(i)); };
  const std::vector<double> absorbed = absorption(addends, totals, dtype);
  const std::vector<Index> elements = noisy_elements(addends, totals, dtype, absorbed, uncancelled);
  if (elements.empty()) return {sum};
  const auto covered = static_cast<double>(elements.size());
  double mean_absorbed = 0;
  for (const Index i : elements)
    mean_absorbed += (totals.sum[i] < 0 ? -absorbed[i] : absorbed[i]) / grid.ulp(totals.sum[i]) / covered;
  std::vector<Noise> noise(sum.size(), Noise{kInfinity});
  for (const Index i : elements) {
    // Every hop but the last errs uniformly over a step of the coarsest grid.
    const double ulp = grid.ulp(totals.sum[i]), hops = totals.nonzero[i] - 2;
    noise[i].own = hops * ulp * ulp / 12;
    noise[i].drift = ulp * std::fabs(mean_absorbed);
  }
  return {sum.with_noise([noise = noise.data()](Index i) { return noise[i]; }), covered};
}

bool looks_truncated(const Addends& addends, const Totals& totals, DType dtype,
                     const std::vector<double>& stored) {
  for (Index i = 0; i < std::ssize(stored); ++i) {
    const double fp32_error = roundings(kMostAdditions) * totals.reach(i);
    if (std::fabs(stored[i]) > std::fabs(totals.sum[i]) + fp32_error) return false;
  }
  const auto rounds_away = [&, round = Rounder(dtype)](Index i) {
    return std::fabs(round(totals.sum[i])) > std::fabs(totals.sum[i]);
  };
  return std::ssize(noisy_elements(addends, totals, dtype, absorption(addends, totals, dtype),
                                   rounds_away)) >= kOneSidedErrors;
}

bool differs_from_rings(const Addends& addends, DType dtype, Rounding mode,
                        const std::vector<double>& stored) {
  // Where the ring from rank 0 differs from an fp32 sum, another order does about every second time or more.
  // So it agrees in all of these with a chance near 2^-40.
  constexpr Index kEvidence = 40;
  const Rounder round(dtype, mode);
  const Index size = std::ssize(stored);
  std::vector<double> sum(size);
  for (const std::vector<double>& term : addends) {
    for (Index i = 0; i < size; ++i) sum[i] = round(sum[i] + term[i]);
  }
  return count_where(size, [&](Index i) { return sum[i] != stored[i]; }) >= kEvidence;
}

}  // namespace kassay::sums
