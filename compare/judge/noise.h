// The error of an output in units of its predicted noise: the limit for each element, and the RMS test.
// docs/judging.md derives the limits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kassay/compare/judge/verdict.h"
#include "kassay/reference/op/oracle.h"

namespace kassay {

class EqualValues;

// The chance that the statistics reject a right output: one in a million for a run of 10,000 outputs.
inline constexpr double kFalseAlarmRate = 1e-10;

// The deviation of a stored element: the oracle's and the last rounding's.
inline double stored_sigma(double sigma, double exact, const Rounder& round, Rounding mode) {
  // A sum that is a power of two may come out a little below it in f64.
  const double ulp = round.ulp(exact * (1 + 0x1p-32));
  // Where σ is too small to spread the last rounding, that rounding's error is known, and may be the larger.
  const double known = round(exact) - exact;
  return std::sqrt(sigma * sigma +
                   at_least(ulp * ulp / (mode == Rounding::Truncate ? 3 : 12), known * known));
}
// The largest RMS of z that a right kernel gives over errors worth `freedom` independent ones, in any of
// `tests` such tests.
double noise_limit(double freedom, double tests);
// How many deviations a sum of independent errors may stray either way, in any of `tests` such tests.
double tail_limit(double tests);

// The run's intervals, each cut down to what its noise allows an element of an output of `elements`.
IntervalRow within_noise(const Expected& expected, Index elements);

// The same for values whose rounding errors are the same: sign and exponent are left out, and so are the last
// bits, which depend on the order of the oracle's sums.
inline std::uint64_t significand_of(double value) {
  return (std::bit_cast<std::uint64_t>(value) + (1U << 19)) << 12 >> 32;
}

// With s the deviation of a stored element and z = (output - exact) / s.
struct NoiseRow {
  Index first = 0;
  std::uint64_t identity = 0;  // Rows with the same exact values have the same errors, and count once.
  std::uint64_t kinship = 0;   // The oracle's, or else the identity.
  double count = 0, distinct = 0;
  double freedom = 1;
  bool independent = false;
  double sharers = 1, aligned = 1;
  double shift_spread = 0;  // what a way that Expected::shifts does not list may add to `bias`

  // Means over the row.
  double mean_square = 0;      // z²
  double bias = 0;             // z·sign(exact)
  double rounding_bias = 0;    // what a perfect kernel has, from the last rounding alone
  double truncation_bias = 0;  // what a truncating store gives on average; 0 for any other
  double drift = 0;            // drift / s
  double unrounded_share = 0;  // sigma² / s²
  double gain = 0;             // |exact| / s: the z of a relative error of 1
  double gain_square = 0;
};

// Nothing if the row has no element that the model covers. Those that it covers are added to `equal_values`.
std::optional<NoiseRow> measure_noise(const Expected& expected, std::span<const double> got, DType dtype,
                                      Rounding mode, EqualValues* equal_values = nullptr);

// Rows are large, and an output may have millions, so they stay where their threads put them.
using NoiseRows = std::vector<const NoiseRow*>;

// In the order of key(row), so that sums over them do not depend on the threads.
template <class Key>
NoiseRows sorted_by(NoiseRows rows, Key key) {
  std::vector<std::pair<std::invoke_result_t<Key, const NoiseRow&>, const NoiseRow*>> keyed;
  keyed.reserve(rows.size());
  for (const NoiseRow* row : rows) keyed.emplace_back(key(*row), row);
  std::ranges::sort(keyed, [](const auto& a, const auto& b) { return a.first < b.first; });
  std::ranges::transform(keyed, rows.begin(), [](const auto& pair) { return pair.second; });
  return rows;
}

// Sets all figures but those of the bias. Gives one of each set of equal rows, in a fixed order.
NoiseRows pool_noise(const NoiseRows& all, NoiseFigures& figures);

}  // namespace kassay
