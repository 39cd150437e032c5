#include "kassay/reference/error/moments/centred.h"

#include <algorithm>
#include <array>
#include <numbers>
#include <numeric>
#include <vector>

#include "kassay/reference/error/elementwise.h"

namespace kassay {
namespace {

// Besides its chain, a mean passes through five levels of a tree, each of which costs Welford's merge two
// roundings, and a division. Then x·r - mean·r rounds the mean twice more.
constexpr double kFixedError = 10 * kU + kMathError + 2 * kU;
// That spelling rounds x twice too, and a subtraction rounds once.
constexpr double kElementError = roundings(3);

// The error of the mean, over the row's RMS. Depth::parallel's 512 additions would hide a one-pass variance
// up to |mean| / σ of several hundred.
double error_of_mean(Index terms, Depth depth) {
  const auto n = static_cast<double>(terms);
  // The partial sums of a chain of k terms add up to at most k²/√3 times their RMS (Cauchy-Schwarz), and each
  // is rounded. A 32-lane wave has the longest chains of any parallel kernel.
  const double worst = kU * (depth.in_turn ? n : std::ceil(n / 32)) / std::numbers::sqrt3;
  // Eight deviations of one chain whose roundings are independent: each has the variance 0.18·u², and the
  // squares of the partial sums add up to n³/3.
  const double likely = 2 * kU * std::sqrt(n);
  return at_least(worst, likely) + kFixedError;
}

// The roundings of equal values are not independent. This is the most that 1 to 16 chains lose of the sum.
double loss_of_chains(const double* x, Index n, double exact) {
  constexpr Index kMostChains = 16;
  double largest = 0;
  for (Index chains = 1; chains <= kMostChains; chains *= 2) {
    std::array<float, kMostChains> sums{};
    for (Index i = 0; i < n; ++i) sums[i & (chains - 1)] += static_cast<float>(x[i]);
    largest = at_least(largest, std::fabs(std::accumulate(sums.begin(), sums.end(), 0.0) - exact));
  }
  return largest;
}

struct RowMean {
  double exact, error;  // The error is infinite if the row is unjudged.
};

RowMean mean_of_row(const double* x, Index terms, Depth depth) {
  const auto n = static_cast<double>(terms);
  const double sum = std::reduce(x, x + terms), squares = std::transform_reduce(x, x + terms, x, 0.0);
  if (!std::isfinite(squares)) return {kNaN, 0};
  const double mean = sum / n, rms = std::sqrt(squares / n);
  // A difference of two elements, or of two partial means, is squared too.
  if (4 * squares > kF32Max) return {mean, kInfinity};
  if (rms == 0) return {0, 0};
  // Twice what is seen, for chains that start elsewhere. Without a mean, partial sums stay too small to
  // matter.
  const double seen = 2 * std::fabs(mean) > rms ? 2 * loss_of_chains(x, terms, sum) / n : 0;
  // Each update of a running mean may be flushed.
  return {mean, error_of_mean(terms, depth) * rms + seen + (n + 2) * kF32MinNormal};
}

}  // namespace

Value centred(const Value& x, Depth depth) {
  const auto [rows, n] = x.extent();
  Fields bounds(3, x.size());
  bool ordinary = true;
  for (Index row = 0; row < rows; ++row) {
    const double* values = x.centres() + row * n;
    const RowMean mean = mean_of_row(values, n, depth);
    ordinary = ordinary && std::isfinite(mean.exact + mean.error);
    double *centre = bounds[0] + row * n, *lo = bounds[1] + row * n, *hi = bounds[2] + row * n;
    for (Index i = 0; i < n; ++i) {
      const double error = mean.error + kElementError * std::fabs(values[i]);
      centre[i] = values[i] - mean.exact;
      lo[i] = centre[i] - error;
      hi[i] = centre[i] + error;
    }
  }
  return {x.extent(), std::move(bounds), ordinary};
}

}  // namespace kassay
