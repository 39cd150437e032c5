#include "kassay/compare/noise.h"

#include <algorithm>
#include <array>
#include <bitset>

#include "kassay/reference/cases/random.h"

namespace kassay {
namespace {

// Models use the mean variance of a relative rounding error, 0.18·u². Just above a power of two it is u²/3,
// and a sum of two 16-bit values, which is often a tie, has 1.5 times the usual ulp²/12.
constexpr double kVarianceSpread = 2;
// Matrix units round toward zero or -Inf, and underflow only ever loses mass. Right kernels reach 0.27.
constexpr double kSystematicBias = 0.3;

// P(Q > 1 + 2√(x·tr M²) + 2x·λ) ≤ exp(-x) for a quadratic form with tr M = 1 of independent sub-Gaussian
// errors, and largest eigenvalue λ (Hsu, Kakade and Zhang, 2012).
double rms_limit(double trace_of_square, double largest_eigenvalue, double tests) {
  const double x = std::log(3 * tests / kFalseAlarmRate);
  return std::sqrt(kVarianceSpread * (1 + 2 * std::sqrt(x * trace_of_square) + 2 * x * largest_eigenvalue));
}

constexpr Index kPiece = 64;

// The terms of a row's statistics, for a piece of it. A hash of 0 marks an element that the model leaves out.
struct Scores {
  std::array<double, kPiece> square, bias, rounding_bias;
  std::array<std::uint64_t, kPiece> hash;

  void measure(const double* exact, const double* sigmas, const double* got, Index size, DType dtype,
               Rounding mode) {
    vector_loop([=, this, round = Rounder(dtype, mode)] {
      KASSAY_INDEPENDENT_ITERATIONS
      for (Index i = 0; i < size; ++i) {
        const double y = exact[i], sigma = stored_sigma(sigmas[i], y, round, mode);
        const double inverse = 1 / sigma, z = (got[i] - y) * inverse, sign = y > 0 ? 1 : y < 0 ? -1 : 0;
        square[i] = z * z;
        bias[i] = z * sign;
        rounding_bias[i] = (round(y) - y) * inverse * sign;
        const std::uint64_t mixed = Random(0).bits(static_cast<Index>(significand_of(y)));
        hash[i] = (Index{std::fabs(sigma + got[i]) < kInfinity} & Index{sigma != 0}) != 0 ? mixed : 0;
      }
    });
  }
};

}  // namespace

double stored_sigma(double sigma, double exact, const Rounder& round, Rounding mode) {
  // A sum that is a power of two may come out a little below it in f64.
  const double ulp = round.ulp(exact * (1 + 0x1p-32));
  // Where σ is too small to spread the last rounding, that rounding's error is known, and may be the larger.
  const double known = round(exact) - exact;
  return std::sqrt(sigma * sigma +
                   at_least(ulp * ulp / (mode == Rounding::Truncate ? 3 : 12), known * known));
}

double noise_limit(double freedom, double tests) {
  return rms_limit(1 / freedom, 1 / std::sqrt(freedom), tests);
}

std::optional<NoiseRow> measure_noise(const Expected& expected, std::span<const double> got, DType dtype,
                                      Rounding mode) {
  NoiseRow row{expected.first};
  std::bitset<8192> seen;
  double count = 0, distinct = 0;
  for (Index first = 0; first < std::ssize(got); first += kPiece) {
    const Index size = std::min(kPiece, std::ssize(got) - first);
    Scores scores;
    scores.measure(&expected.exact[first], &expected.sigma[first], &got[first], size, dtype, mode);
    for (Index i = 0; i < size; ++i) {
      if (scores.hash[i] == 0) continue;
      row.mean_square += scores.square[i];
      row.bias += scores.bias[i];
      row.rounding_bias += scores.rounding_bias[i];
      row.identity += scores.hash[i];
      distinct += seen[scores.hash[i] % seen.size()] ? 0 : 1;
      seen.set(scores.hash[i] % seen.size());
      ++count;
    }
  }
  if (count == 0) return std::nullopt;
  // Equal values may come from equal inputs, and then their errors are one and the same.
  row.freedom = std::max(1.0, std::min(expected.freedom, distinct));
  row.independent = expected.independent;
  row.sharers = expected.sharers;
  row.mean_square /= count;
  row.bias /= count;
  row.rounding_bias /= count;
  return row;
}

NoiseFigures pool_noise(std::vector<NoiseRow> rows, Rounding mode) {
  // In a fixed order, so that the sums do not depend on the threads. Of equal rows the noisiest stays.
  std::ranges::sort(
      rows, {}, [](const NoiseRow& row) { return std::tuple(row.identity, -row.mean_square, row.first); });
  const auto repeats = std::ranges::unique(rows, {}, &NoiseRow::identity);
  rows.erase(repeats.begin(), repeats.end());

  NoiseFigures figures{.rows = std::ssize(rows), .worst_row_limit = kInfinity};
  const auto count = static_cast<double>(rows.size());
  double mean_square = 0, bias = 0, rounding_bias = 0;
  double trace_of_square = 0, largest_eigenvalue = 0, bias_variance = 0;
  for (const NoiseRow& row : rows) {
    mean_square += row.mean_square / count;
    bias += row.bias / count;
    rounding_bias += row.rounding_bias / count;
    // A row's largest eigenvalue is at most 1/√freedom, which also bounds the variance of its mean.
    const double eigenvalue = row.sharers / (row.independent ? row.freedom : std::sqrt(row.freedom)) / count;
    trace_of_square += row.sharers / (row.freedom * count * count);
    largest_eigenvalue = std::max(largest_eigenvalue, eigenvalue);
    bias_variance += eigenvalue / count;
    const double limit = noise_limit(row.freedom, count);
    if (std::sqrt(row.mean_square) / limit >= figures.worst_row_rms / figures.worst_row_limit) {
      figures.worst_row_rms = std::sqrt(row.mean_square);
      figures.worst_row_limit = limit;
      figures.worst_row_first = row.first;
    }
  }
  figures.rms = std::sqrt(mean_square);
  figures.rms_limit = rms_limit(trace_of_square, largest_eigenvalue, 1);
  // Noise before the last rounding moves its bias from that of a perfect kernel towards zero.
  figures.bias = bias - std::clamp(bias, std::min(rounding_bias, 0.0), std::max(rounding_bias, 0.0));
  const double x = std::log(6 / kFalseAlarmRate);
  figures.square_margin = figures.rms_limit * figures.rms_limit - kVarianceSpread;
  figures.bias_margin = std::sqrt(2 * x * kVarianceSpread * bias_variance);
  figures.bias_limit = mode == Rounding::Truncate ? kInfinity : kSystematicBias + figures.bias_margin;
  return figures;
}

}  // namespace kassay
