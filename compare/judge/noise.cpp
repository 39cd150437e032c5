#include "kassay/compare/judge/noise.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <numeric>

#include "kassay/compare/judge/bias.h"
#include "kassay/reference/cases/random.h"

namespace kassay {
namespace {

// Models use the mean variance of a relative rounding error, 0.18·u². Just above a power of two it is u²/3,
// and a sum of two 16-bit values, which is often a tie, has 1.5 times the usual ulp²/12.
constexpr double kVarianceSpread = 2;

// P(Q > 1 + 2√(x·tr M²) + 2x·λ) ≤ exp(-x) for a quadratic form with tr M = 1 of independent sub-Gaussian
// errors, and largest eigenvalue λ (Hsu, Kakade and Zhang, 2012).
double rms_limit(double trace_of_square, double largest_eigenvalue, double tests) {
  const double x = std::log(3 * tests / kFalseAlarmRate);
  return std::sqrt(kVarianceSpread * (1 + 2 * std::sqrt(x * trace_of_square) + 2 * x * largest_eigenvalue));
}

constexpr Index kNoisePiece = 64;

constexpr std::array kMeans{&NoiseRow::mean_square,   &NoiseRow::bias,
                            &NoiseRow::rounding_bias, &NoiseRow::truncation_bias,
                            &NoiseRow::drift,         &NoiseRow::unrounded_share,
                            &NoiseRow::gain,          &NoiseRow::gain_square};

// The terms of a row's means, summed lane by lane over its pieces.
struct Scores {
  std::array<std::array<double, kNoisePiece>, kMeans.size()> sums{};
  std::array<std::uint64_t, kNoisePiece>
      hash;  // of the last piece; 0 for an element that the model leaves out

  void add(const Expected& expected, const double* got, Span piece, DType dtype, Rounding mode) {
    static constexpr std::array<double, kNoisePiece> kNoDrift{};
    vector_loop([this, mode, round = Rounder(dtype, mode), size = piece.end - piece.begin,
                 got = got + piece.begin, exact = &expected.exact[piece.begin],
                 sigma = &expected.sigma[piece.begin],
                 drift = expected.drift.empty() ? kNoDrift.data() : &expected.drift[piece.begin],
                 shift = expected.largest_shift(), lost = mode == Rounding::Truncate ? 0.5 : 0] {
      KASSAY_INDEPENDENT_ITERATIONS
      for (Index i = 0; i < size; ++i) {
        const double y = exact[i],
                     s = stored_sigma(total_deviation(sigma[i], drift[i], shift * y), y, round, mode);
        const bool covered = (Index{std::fabs(s + got[i]) < kInfinity} & Index{s != 0}) != 0;
        const double inverse = 1 / s, z = (got[i] - y) * inverse, sign = y > 0 ? 1 : y < 0 ? -1 : 0;
        const double own = sigma[i] * inverse, gain = std::fabs(y) * inverse;
        const std::array<double, kMeans.size()> terms{z * z,
                                                      z * sign,
                                                      (round(y) - y) * inverse * sign,
                                                      -lost * round.ulp(y) * inverse,
                                                      drift[i] * inverse,
                                                      own * own,
                                                      gain,
                                                      gain * gain};
#pragma GCC unroll 8
        for (std::size_t k = 0; k < terms.size(); ++k) sums[k][i] += covered ? terms[k] : 0;
        const std::uint64_t mixed = Random(0).bits(static_cast<Index>(significand_of(y)));
        hash[i] = covered ? mixed : 0;
      }
    });
  }
};

}  // namespace

double noise_limit(double freedom, double tests) {
  return rms_limit(1 / freedom, 1 / std::sqrt(freedom), tests);
}

double tail_limit(double tests) {
  return std::sqrt(2 * kVarianceSpread * std::log(2 * tests / kFalseAlarmRate));
}

IntervalRow within_noise(const Expected& expected, Index elements) {
  const double limit = tail_limit(3 * static_cast<double>(elements)), shift = expected.largest_shift();
  const IntervalView view(expected.exact.data(), expected.lo.data(), expected.hi.data(),
                          std::ssize(expected.exact));
  // With no drift any array serves, times 0.
  const bool drifts = !expected.drift.empty();
  return {view.size(),
          [=, sigma = expected.sigma.data(), drift = (drifts ? expected.drift : expected.sigma).data(),
           weight = drifts ? 1.0 : 0.0](Index i) {
            const Interval x = view[i];
            const double reach = limit * sigma[i] + weight * drift[i] + shift * std::fabs(x.exact);
            // A special answer stays as it is.
            const bool plain = reach + (x.hi - x.lo) < kInfinity;
            return Interval{x.exact, plain ? at_least(x.lo, at_most(x.exact - reach, x.hi)) : x.lo,
                            plain ? at_most(x.hi, at_least(x.exact + reach, x.lo)) : x.hi};
          }};
}

std::optional<NoiseRow> measure_noise(const Expected& expected, std::span<const double> got, DType dtype,
                                      Rounding mode, EqualValues* equal_values) {
  NoiseRow row{.first = expected.first,
               .independent = expected.independent,
               .sharers = expected.sharers,
               .aligned = expected.aligned};
  std::bitset<8192> seen;
  Scores scores;
  for (Index first = 0; first < std::ssize(got); first += kNoisePiece) {
    const Index size = std::min(kNoisePiece, std::ssize(got) - first);
    scores.add(expected, got.data(), {first, first + size}, dtype, mode);
    for (const std::uint64_t hash : std::span(scores.hash).first(size)) {
      if (hash == 0) continue;
      row.identity += hash;
      row.distinct += seen[hash % seen.size()] ? 0 : 1;
      seen.set(hash % seen.size());
      ++row.count;
      if (equal_values != nullptr) equal_values->add(hash);
    }
  }
  if (row.count == 0) return std::nullopt;
  for (std::size_t k = 0; k < kMeans.size(); ++k)
    row.*kMeans[k] = std::reduce(scores.sums[k].begin(), scores.sums[k].end()) / row.count;
  // Equal values may come from equal inputs, and then their errors are one and the same.
  row.freedom = std::max(1.0, std::min(expected.freedom, row.distinct));
  row.kinship = expected.kinship != 0 ? expected.kinship : row.identity;
  if (!expected.shifts.empty()) {
    const auto [least, most] = std::ranges::minmax(expected.shifts);
    row.shift_spread = (most - least) / 4 * row.gain;
  }
  return row;
}

NoiseRows pool_noise(const NoiseRows& all, NoiseFigures& figures) {
  // Of equal rows the noisiest stays.
  NoiseRows rows = sorted_by(
      all, [](const NoiseRow& row) { return std::tuple(row.identity, -row.mean_square, row.first); });
  const auto repeats = std::ranges::unique(rows, {}, &NoiseRow::identity);
  rows.erase(repeats.begin(), repeats.end());

  figures.rows = std::ssize(rows);
  figures.worst_row_limit = kInfinity;
  const auto count = static_cast<double>(rows.size());
  double mean_square = 0, trace_of_square = 0, largest_eigenvalue = 0;
  for (const NoiseRow* row : rows) {
    mean_square += row->mean_square / count;
    // A row's largest eigenvalue is at most 1/√freedom.
    const double eigenvalue =
        row->sharers / (row->independent ? row->freedom : std::sqrt(row->freedom)) / count;
    trace_of_square += row->sharers / (row->freedom * count * count);
    largest_eigenvalue = std::max(largest_eigenvalue, eigenvalue);
    const double limit = noise_limit(row->freedom, count);
    if (std::sqrt(row->mean_square) / limit >= figures.worst_row_rms / figures.worst_row_limit) {
      figures.worst_row_rms = std::sqrt(row->mean_square);
      figures.worst_row_limit = limit;
      figures.worst_row_first = row->first;
    }
  }
  figures.rms = std::sqrt(mean_square);
  figures.rms_limit = rms_limit(trace_of_square, largest_eigenvalue, 1);
  figures.square_margin = figures.rms_limit * figures.rms_limit - kVarianceSpread;
  return rows;
}

}  // namespace kassay
