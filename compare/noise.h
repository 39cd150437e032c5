// The noise and bias tests. docs/judging.md derives the limits.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kassay/compare/judge/verdict.h"
#include "kassay/reference/op/oracle.h"

namespace kassay {

// The chance that the statistics reject a right output: one in a million for a run of 10,000 outputs.
inline constexpr double kFalseAlarmRate = 1e-10;

// The deviation of a stored element: the oracle's σ and the last rounding.
double stored_sigma(double sigma, double exact, const Rounder& round, Rounding mode);
// The largest RMS of z that a right kernel gives over errors worth `freedom` independent ones, in any of
// `tests` such tests.
double noise_limit(double freedom, double tests);

// The same for values whose rounding errors are the same: sign and exponent are left out, and so are the last
// bits, which depend on the order of the oracle's sums.
inline std::uint64_t significand_of(double value) {
  return (std::bit_cast<std::uint64_t>(value) + (1U << 19)) << 12 >> 32;
}

struct NoiseRow {
  Index first = 0;
  std::uint64_t identity = 0;  // Rows with the same exact values have the same errors, and count once.
  double freedom = 1;
  bool independent = false;
  double sharers = 1;
  double mean_square = 0;
  double bias = 0;
  double rounding_bias = 0;  // what a perfect kernel has, from the last rounding alone
};

// Nothing if the row has no element that the model covers.
std::optional<NoiseRow> measure_noise(const Expected& expected, std::span<const double> got, DType dtype,
                                      Rounding mode);
NoiseFigures pool_noise(std::vector<NoiseRow> rows, Rounding mode);

}  // namespace kassay
