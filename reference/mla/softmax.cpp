#include "kassay/reference/mla/softmax.h"

#include <Eigen/Core>
#include <algorithm>
#include <bit>

namespace kassay::mla {
namespace {

// One addition of a long sum. Matrix units align each product to the largest and drop the excess bits, and
// round once more for every 8 or 16 products (MMA-Sim's models of Hopper and gfx942).
constexpr double kAddError = 1.5 * kU;
// A score with an error bound past this is outside the domain, unless it is too low to count.
constexpr double kLargestScoreError = 40;
// exp of this is as good as zero, and keeps squares clear of f64's slow subnormals.
constexpr double kNegligibleLog = -300;
// The same for the f32 products that sum the errors.
constexpr double kSmallestError = 0x1p-60;

Eigen::Map<Eigen::ArrayXd> array(std::span<double> values) { return {values.data(), std::ssize(values)}; }
double square(double x) { return x * x; }

}  // namespace

Arithmetic::Arithmetic(DType dtype, const Variant& variant)
    : truncates(variant.rounding(dtype) == Rounding::Truncate),
      stepwise(variant.is("stepwise")),
      rounded_partials(variant.is("round-partials")),
      rounded_sum(variant.is("round-weight-sum") || rounded_partials),
      roundoff(format_of(dtype).unit_roundoff() * (truncates ? 2 : 1)),
      min_normal(format_of(dtype).min_normal),
      underflow(std::max(min_normal * roundoff, kF32MinNormal)) {}

Softmax SoftmaxModel::apply(const KeyRow& row) {
  for (auto* scratch : {&log_weight_, &score_bound_, &score_variance_, &growth_, &repeats_}) {
    scratch->resize(row.weight.size());
  }
  auto p = array(row.weight);
  const double top = p.maxCoeff();
  bound_scores(row, top);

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
  find_repeats(row.weight);
  predict_noise(row, result);
  return result;
}

// The error of each exponent, which is also the relative error of its exponential.
void SoftmaxModel::bound_scores(const KeyRow& row, double top) {
  const auto keys = static_cast<double>(row.weight.size());
  const double products = kAddError * static_cast<double>(depth_ + 4);
  // The scale, log2(e), the subtraction and exp's own range reduction each err by u·|score| or u·|top|, and
  // a split's LSE is rounded on its way to the merge.
  const double relative = 6 * kU, log_keys = std::log(keys);
  // An online softmax multiplies by one more exponential at each new maximum.
  const double rescaling = (kMathError + kU) * (2 + std::min(keys, 64.0) + keys / 16);
  const double stepwise = arithmetic_.stepwise ? arithmetic_.roundoff : 0;
  for (std::size_t j = 0; j < row.weight.size(); ++j) {
    const double score = std::fabs(row.weight[j]), terms = row.bound[j];
    // In any order, a partial sum is at most that of the positive products or that of the negative ones.
    const double fp32 = products * (terms + score) / 2 + relative * (score + std::fabs(top) + log_keys);
    score_bound_[j] = fp32 + rescaling + stepwise * (2 * (terms + score) + 3);
    // An eighth of the bound covers both a random walk and the drift of a truncating matrix unit.
    score_variance_[j] = square(fp32 / 8 + kMathError) +
                         kRoundingVariance * square(stepwise) * (3 * square(score) + 2 * row.variance[j] + 2);
  }
}

void SoftmaxModel::bound_weights(const KeyRow& row, Softmax& result) {
  const auto p = array(row.weight);
  auto growth = array(growth_);
  growth = array(score_bound_).min(kLargestScoreError).exp();
  const double most = (p * growth).sum(), least = (p / growth).sum();
  // Numerator and denominator may each be one serial sum over all keys; then a reciprocal and a product.
  const double summing = kAddError * static_cast<double>(p.size()) + kMathError + 2 * kU;
  const double roundoff = arithmetic_.roundoff, underflow = arithmetic_.underflow;
  const auto rounding = [=](double weight) {
    return at_least(roundoff * weight, at_most(weight, underflow));
  };

  double sum_error = 0;
  if (arithmetic_.rounded_sum) {
    for (const double weight : row.weight) sum_error += rounding(weight * most / least);
    sum_error = std::min({sum_error, roundoff + underflow * static_cast<double>(p.size()), 0.5});
  }
  const double later_steps =
      (1 + summing) * (1 + summing) * (1 + (arithmetic_.rounded_partials ? roundoff : 0)) / (1 - sum_error);
  for (std::size_t j = 0; j < row.weight.size(); ++j) {
    // A weight is largest when its own score errs upward and all others downward. So a dominant key keeps
    // its weight however large the scores are.
    const double weight = row.weight[j], up = weight * growth_[j], down = weight / growth_[j];
    const double highest = up / (up + at_least(least - down, 0));
    const double lowest = down / (down + at_least(most - up, 0));
    const double stray = at_least(highest - weight, weight - lowest);
    const double bound = (weight + stray + rounding(highest)) * later_steps - weight;
    row.bound[j] = static_cast<float>(at_least(bound, kSmallestError));
  }

  const double lse = result.lse.exact;
  // The sum, the logarithm, the last addition and a change of base, once for a split and once for a merge.
  const double last_steps = summing + sum_error / (1 - sum_error) + 2 * kLogError * (2 + std::log(p.size())) +
                            (6 * kU + (arithmetic_.stepwise ? 2 * roundoff : 0)) * std::fabs(lse);
  result.lse = {lse, lse + std::log(least) - last_steps, lse + std::log(most) + last_steps};
  result.noise_is_linear = !(array(score_bound_) > 1.5 && p * growth > 1e-9).any();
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
  const double log_min_normal = std::log(arithmetic_.underflow * per_roundoff);
  for (std::size_t j = 0; j < weights.size(); ++j) {
    const double binades = log_weight_[j] - log_min_normal;
    const double steps = binades > 0 ? (1 + binades) * per_roundoff : weights[j] * per_underflow;
    bins_[j] = static_cast<std::uint32_t>(static_cast<std::int32_t>(steps)) & mask;
  }
  for (const std::uint32_t bin : bins_) ++bin_counts_[bin];
  for (std::size_t j = 0; j < weights.size(); ++j) {
    const std::uint32_t bin = bins_[j];
    const double around = (bin_counts_[(bin - 2) & mask] + bin_counts_[(bin + 2) & mask]) / 2.0;
    repeats_[j] = at_least(bin_counts_[bin] - around - 4 * std::sqrt(around), 1);
  }
  for (const std::uint32_t bin : bins_) bin_counts_[bin] = 0;
}

void SoftmaxModel::predict_noise(const KeyRow& row, Softmax& result) const {
  const double underflow = arithmetic_.underflow;
  const double relative = kRoundingVariance * square(arithmetic_.roundoff);
  const double summed = arithmetic_.rounded_sum ? 1 : 0;
  double common = 0, total = 0, total_of_squares = 0;
#pragma omp simd reduction(+ : common, total, total_of_squares)
  for (std::size_t j = 0; j < row.weight.size(); ++j) {
    const double weight = at_least(row.weight[j], kSmallestError), repeats = repeats_[j];
    // A weight below the smallest subnormal is lost whole.
    const double rounding =
        at_least(relative * square(weight), weight < underflow ? square(weight) : square(underflow) / 3);
    // A crowd's error may have the same sign in every row. Three times its size keeps it out of the bias.
    const double crowd = repeats * (repeats > 4 ? 9 : 1);
    const double score = square(weight) * score_variance_[j];
    const double variance = at_least(rounding * crowd + score * repeats, kSmallestError);
    row.variance[j] = static_cast<float>(variance);
    common += summed * rounding * crowd + score * repeats;
    total += variance * row.v_norms[j];
    total_of_squares += square(variance * row.v_norms[j]) * repeats;
  }
  result.common_variance = common;
  result.independent_keys = total_of_squares > 0 ? std::max(square(total) / total_of_squares, 1.0) : 1;
}

}  // namespace kassay::mla
