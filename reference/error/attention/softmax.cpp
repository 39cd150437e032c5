#include "kassay/reference/error/attention/softmax.h"

#include <Eigen/Core>
#include <algorithm>
#include <bit>

#include "kassay/reference/cases/random.h"
#include "kassay/reference/error/matrix_unit.h"

namespace kassay::attention {
namespace {

// The four fitted constants of this file; docs/rules.md has the method.
// A score's deviation, over its bound. The bound takes every addition at its worst and at the largest partial
// sum; real errors are a random walk, and on a matrix unit a drift too.
constexpr double kScoreDeviation = 1.0 / 8;
// The mean error that truncated products give the scores, over that deviation.
constexpr double kScorePull = 1.0 / 8;
// More keys than this share a bin by chance in hardly any row.
constexpr double kCrowd = 4;
// Past this bound on a score's error, exp is too far from linear for a variance to pass through it.
constexpr double kLargestLinearError = 1.5;

// A weight below this moves no 16-bit output, however it errs.
constexpr double kNegligibleWeight = 1e-9;
// A score with an error bound past this is outside the domain, unless it is too low to count.
constexpr double kLargestScoreError = 40;
// exp of this is as good as zero, and keeps squares clear of f64's slow subnormals.
constexpr double kNegligibleLog = -300;
// The same for the f32 products that sum the errors.
constexpr double kSmallestError = 0x1p-60;

Eigen::Map<Eigen::ArrayXd> array(std::span<double> values) { return {values.data(), std::ssize(values)}; }
double square(double x) { return x * x; }

}  // namespace

Arithmetic::Arithmetic(DType type, Rounding mode, Roundings roundings)
    : rounds(roundings),
      round(type, mode),
      truncates(mode == Rounding::Truncate),
      roundoff(at_least(RoundingPoint(Rounds::Blind, type, mode).relative_error(), kU)),
      min_normal(format_of(type).min_normal),
      underflow(std::max(min_normal * roundoff, kF32MinNormal)) {}

Softmax SoftmaxModel::apply(const KeyRow& row) {
  for (auto* scratch : {&log_weight_, &score_bound_, &score_variance_, &growth_, &repeats_}) {
    scratch->resize(row.weight.size());
  }
  auto p = array(row.weight);
  if (cap_ > 0) cap_scores(row);
  // A sink may be -Inf, or so low that its own error would be huge.
  if (row.ends_in_sink) row.weight.back() = at_least(row.weight.back(), p.maxCoeff() + kNegligibleLog);
  const double top = p.maxCoeff();
  bound_scores(row, top);
  if (cap_ > 0) bound_cap(row);

  const bool flat = p.minCoeff() == top;

  auto log_p = array(log_weight_);
  log_p = p - top;
  const auto error = array(score_bound_);
  if ((error > kLargestScoreError && log_p + error > kNegligibleLog + kLargestScoreError).any()) {
    return {.in_domain = false};
  }
  p = log_p.max(kNegligibleLog).exp();
  const double sum = p.sum();
  p *= 1 / sum;
  log_p -= std::log(sum);

  Softmax result{.top = top, .lse = exactly(top + std::log(sum))};
  bound_weights(row, result);
  if (flat) {
    std::ranges::fill(repeats_, 1);
    result.flat_error =
        p.size() > 1 ? at_least(arithmetic_.roundoff, at_most(arithmetic_.underflow * sum, 1)) : 0;
  } else {
    find_repeats(row.weight);
  }
  predict_noise(row, result);
  predict_drift(row, result);
  return result;
}

// s ← cap · tanh(s / cap). What the products have lost passes through the slope of tanh.
void SoftmaxModel::cap_scores(const KeyRow& row) {
  const std::size_t keys = row.keys();
  auto tanh = array(std::span(growth_).first(keys));
  tanh =
      1 -
      2 / (1 + (array(row.weight.first(keys)) * (2 / cap_)).max(kNegligibleLog).min(-kNegligibleLog).exp());
  const double relative =
      dot_error(depth_) / 2 + (arithmetic_.rounds.stepwise ? 2 * arithmetic_.roundoff : 0);
  for (std::size_t j = 0; j < keys; ++j) {
    const double t = growth_[j], reach = row.bound[j] + std::fabs(row.weight[j]);
    // Over a distance d the slope grows by at most exp(2d), which is under 1 + 4d while d is under 1/2.
    const double distance = relative * reach / cap_;
    const double slope = distance < 0.5 ? at_most((1 - t * t) * (1 + 4 * distance), 1) : 1;
    row.weight[j] = cap_ * t;
    // bound_scores adds the score to this again.
    row.bound[j] = static_cast<float>(at_least(slope * reach - std::fabs(row.weight[j]), 0));
    row.variance[j] *= static_cast<float>(slope * slope);
  }
}

// The error of the cap itself.
void SoftmaxModel::bound_cap(const KeyRow& row) {
  // As 1 - 2/(1 + exp 2x), tanh has an absolute error: exp's at a slope of 1/2, an addition and a division.
  const double absolute = cap_ * (kMathError / 2 + 2 * (kMathError + kU));
  // Three roundings of x, 2.35 for exp's range reduction, and the product with the cap: x·tanh'(x) ≤ tanh(x).
  const double relative = 7 * kU;
  // The error of tanh.approx may be at its largest for every key.
  const double approximate = arithmetic_.rounds.fast_tanh ? kFastTanhError : 0;
  // Stepwise: the quotient, tanh and the product.
  const double stepwise = arithmetic_.rounds.stepwise ? arithmetic_.roundoff : 0;
  for (std::size_t j = 0; j < row.keys(); ++j) {
    const double score = std::fabs(row.weight[j]), fp32 = absolute + relative * score;
    score_bound_[j] += fp32 + (approximate + 3 * stepwise) * score;
    score_variance_[j] +=
        square(fp32) / 3 + (square(approximate) + 3 * kRoundingVariance * square(stepwise)) * square(score);
  }
}

// The error of each exponent, which is also the relative error of its exponential.
void SoftmaxModel::bound_scores(const KeyRow& row, double top) {
  const auto keys = static_cast<double>(row.weight.size());
  const double products = dot_error(depth_);
  // Six roundings, each of u·|score| or u·|top|: the scale, log2(e), the product with them, the subtraction,
  // exp's own range reduction, and a split's LSE on its way to the merge.
  const double relative = 6 * kU, log_keys = std::log(keys);
  // A weight meets its own exponential, the merge's, and one more at each new maximum. Any of the first 64
  // keys may bring one, and after them each tile of 16.
  const double rescaling = (kMathError + kU) * (2 + std::min(keys, 64.0) + keys / 16);
  const double stepwise = arithmetic_.rounds.stepwise ? arithmetic_.roundoff : 0;
  for (std::size_t j = 0; j < row.weight.size(); ++j) {
    const double score = std::fabs(row.weight[j]), terms = row.bound[j];
    // In any order, a partial sum is at most that of the positive products or that of the negative ones.
    const double fp32 = products * (terms + score) / 2 + relative * (score + std::fabs(top) + log_keys);
    // Stepwise: q and its scale; the score and its distance from the maximum; exp, the sum and the quotient.
    score_bound_[j] = fp32 + rescaling + stepwise * (2 * (terms + score) + 3);
    score_variance_[j] = square(kScoreDeviation * fp32 + kMathError) +
                         kRoundingVariance * square(stepwise) * (3 * square(score) + 2 * row.variance[j] + 2);
  }
}

void SoftmaxModel::bound_weights(const KeyRow& row, Softmax& result) {
  const auto p = array(row.weight);
  auto growth = array(growth_);
  growth = array(score_bound_).min(kLargestScoreError).exp();
  const double most = (p * growth).sum(), least = (p / growth).sum();
  // Numerator and denominator may each be one serial sum over all keys; then a reciprocal and a product.
  const double summing = dot_error(p.size()) + kMathError + 2 * kU;
  const double roundoff = arithmetic_.roundoff, underflow = arithmetic_.underflow;
  // The matrix unit sees each weight relative to the largest so far, or stepwise to their sum.
  const double largest = arithmetic_.rounds.stepwise ? most : (p * growth).maxCoeff();
  lost_below_ = arithmetic_.rounds.flushes ? arithmetic_.min_normal * largest : 0;
  const auto rounding = [=](double weight) {
    return at_least(roundoff * weight, at_most(weight, underflow));
  };
  const auto is_lost = [&, limit = lost_below_](std::size_t j) { return row.weight[j] < limit * growth_[j]; };

  double sum_error = 0;
  if (arithmetic_.rounds.sum) {
    for (const double weight : row.weight) sum_error += rounding(weight * most / least);
    sum_error = std::min({sum_error, roundoff + underflow * static_cast<double>(p.size()), 0.5});
    double lost = 0;
    for (std::size_t j = 0; lost_below_ > 0 && j < row.weight.size(); ++j)
      lost += is_lost(j) ? row.weight[j] * most / least : 0;
    sum_error = std::min(sum_error + lost, 0.5);
  }
  const double later_steps =
      (1 + summing) * (1 + summing) * (1 + (arithmetic_.rounds.partials ? roundoff : 0)) / (1 - sum_error);
  for (std::size_t j = 0; j < row.weight.size(); ++j) {
    // A weight is largest when its own score errs upward and all others downward. So a dominant key keeps
    // its weight however large the scores are.
    const double weight = row.weight[j], up = weight * growth_[j], down = weight / growth_[j];
    const double highest = up / (up + at_least(least - down, 0));
    const double lowest = down / (down + at_least(most - up, 0));
    const double stray = at_least(highest - weight, weight - lowest);
    const double bound = (weight + stray + rounding(highest)) * later_steps - weight;
    row.bound[j] = static_cast<float>(at_least(bound, is_lost(j) ? weight + kSmallestError : kSmallestError));
  }

  const double lse = result.lse.exact;
  // The sum, the logarithm, the last addition and a change of base, once for a split and once for a merge.
  const double last_steps = summing + sum_error / (1 - sum_error) + 2 * kLogError * (2 + std::log(p.size())) +
                            (6 * kU + (arithmetic_.rounds.stepwise ? 2 * roundoff : 0)) * std::fabs(lse);
  result.lse = {lse, lse + std::log(least) - last_steps, lse + std::log(most) + last_steps};
  result.noise_is_linear =
      !(array(score_bound_) > kLargestLinearError && p * growth > kNegligibleWeight).any();
}

// Weights that lie within one rounding step of each other round alike, whatever maximum the kernel has
// subtracted. A smooth crowd of them averages out; what stands above its surroundings does not. So weights
// are counted in bins of half a step, and each is given the number of keys that share its error.
void SoftmaxModel::find_repeats(std::span<const double> weights) {
  const std::size_t bin_count = std::bit_ceil(std::min<std::size_t>(32 * weights.size(), 1 << 17));
  bin_counts_.resize(std::max(bin_counts_.size(), bin_count));
  bins_.resize(weights.size());
  const auto mask = static_cast<std::uint32_t>(bin_count - 1);
  const double per_roundoff = 1 / arithmetic_.roundoff, per_underflow = 1 / arithmetic_.underflow;
  const double log_min_normal = std::log(arithmetic_.underflow * per_roundoff), lost_below = lost_below_;
  for (std::size_t j = 0; j < weights.size(); ++j) {
    const double binades = log_weight_[j] - log_min_normal;
    const double steps = binades > 0 ? (1 + binades) * per_roundoff : weights[j] * per_underflow;
    bins_[j] =
        static_cast<std::uint32_t>(static_cast<std::int32_t>(weights[j] < lost_below ? 0 : steps)) & mask;
  }
  for (const std::uint32_t bin : bins_) ++bin_counts_[bin];
  for (std::size_t j = 0; j < weights.size(); ++j) {
    const std::uint32_t bin = bins_[j];
    const double around = (bin_counts_[(bin - 2) & mask] + bin_counts_[(bin + 2) & mask]) / 2.0;
    // A count that is Poisson passes its mean by four deviations in hardly any bin.
    repeats_[j] = at_least(bin_counts_[bin] - around - 4 * std::sqrt(around), 1);
  }
  for (const std::uint32_t bin : bins_) bin_counts_[bin] = 0;
}

void SoftmaxModel::predict_noise(const KeyRow& row, Softmax& result) const {
  const double underflow = arithmetic_.underflow, lost_below = at_least(lost_below_, underflow);
  const double relative = kRoundingVariance * square(arithmetic_.roundoff);
  const double summed = arithmetic_.rounds.sum ? 1 : 0;
  const double near_top = std::exp(result.top - result.lse.exact) * (1 - 2 * arithmetic_.roundoff);
  double common = 0, total = 0, total_of_squares = 0, crowded = 0, of_scores = 0, at_top = 0, tops = 0;
#pragma omp simd reduction(+ : common, total, total_of_squares, crowded, of_scores, at_top, tops)
  for (std::size_t j = 0; j < row.weight.size(); ++j) {
    const double weight = at_least(row.weight[j], kSmallestError), repeats = repeats_[j];
    // A weight below the smallest subnormal is lost whole.
    const double rounding =
        at_least(relative * square(weight), weight < lost_below ? square(weight) : square(underflow) / 3);
    const double score = square(weight) * score_variance_[j];
    const double variance = at_least((rounding + score) * repeats, kSmallestError);
    row.variance[j] = static_cast<float>(variance);
    common += (summed * rounding + score) * repeats;
    total += variance * row.v_norms[j];
    total_of_squares += square(variance * row.v_norms[j]) * repeats;
    crowded += repeats > kCrowd || weight < kCrowd * underflow ? rounding * repeats * row.v_norms[j] : 0;
    of_scores += score * repeats * row.v_norms[j];
    at_top += weight >= near_top ? rounding * row.v_norms[j] : 0;
    tops += weight >= near_top ? 1 : 0;
  }
  if (total > 0) {
    // A crowd may take the largest error in every row, and weights within a step of the maximum half of it.
    const double largest = 1 / std::sqrt(kRoundingVariance);
    const double beside_top = result.flat_error > 0 ? 0 : at_top * (1 - 1 / at_least(tops, 1));
    result.lined_up = largest * (std::sqrt(crowded / total) + beside_top / total / 2) +
                      kScorePull * std::sqrt(of_scores / total);
  }
  result.common_variance = common;
  result.independent_keys = total_of_squares > 0 ? std::max(square(total) / total_of_squares, 1.0) : 1;
}

void SoftmaxModel::predict_drift(const KeyRow& row, Softmax& result) const {
  const auto keys = static_cast<double>(row.weight.size());
  double position = 0, entropy = 0, squares = 0, weighted_log = 0, in_crowds = 0;
#pragma omp simd reduction(+ : position, entropy, squares, weighted_log, in_crowds)
  for (int j = 0; j < static_cast<int>(row.weight.size()); ++j) {
    const double weight = row.weight[j];
    position += weight * (j + 0.5);
    entropy -= weight * log_weight_[j];
    squares += square(weight);
    weighted_log += square(weight) * log_weight_[j];
    in_crowds += repeats_[j] > kCrowd ? 1 : 0;
  }
  // An addition errs in proportion to the sum so far, in whichever direction the kernel walks.
  const double so_far = std::max(position, keys - position);
  result.summing = kMeanDotError * so_far * (result.flat_error > 0 ? 2 : 1 + in_crowds / keys) + kMathError;
  result.sharpness = std::max(entropy + weighted_log / squares, 1.0);
  // What the errors of the scores have in common cancels in a softmax, but not against a sink.
  double uncancelled = 0;
  if (row.ends_in_sink && row.keys() > 0) {
    const auto best = std::ranges::max_element(row.weight.first(row.keys())) - row.weight.begin();
    result.sharpness += row.weight.back() * std::fabs(log_weight_[best] + result.lse.exact);
    uncancelled = row.weight.back() * std::sqrt(score_variance_[best]);
  }
  // The error of tanh.approx is a function of the score, so it does not average out over the keys.
  if (cap_ > 0 && arithmetic_.rounds.fast_tanh)
    uncancelled += kFastTanhError * std::max(result.sharpness, std::min(std::fabs(result.top), cap_));

  const Index top = std::ranges::max_element(row.weight) - row.weight.begin();
  // A weight just under 1 rounds up to it.
  const double short_of_one = 1 - row.weight[top];
  result.shrinking = (short_of_one < arithmetic_.roundoff ? short_of_one : 0) +
                     kMeanDotError * static_cast<double>(depth_) * result.sharpness + uncancelled;
  // Rows whose largest weight is on one key, and within two steps of the type, may have the same weights.
  const auto level = static_cast<Index>(-log_weight_[top] / (4 * arithmetic_.roundoff));
  result.kinship = Random(top).bits(level);
}

}  // namespace kassay::attention
