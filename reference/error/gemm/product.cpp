#include "kassay/reference/error/gemm/product.h"

#include "kassay/reference/error/arrays/spread.h"
#include "kassay/reference/error/gemm/fp8_unit.h"
#include "kassay/reference/error/matrix_unit.h"

namespace kassay::gemm {
namespace {

// A unit cuts at a power of two below the running sum. Over log-uniform significands that power is 1/(2 ln 2)
// of the sum. A cut is uniform below it, so these are its mean and its RMS.
constexpr double kMeanCut = 0.72 / 2, kRmsCut = 0.72 / 1.732;
// A sum that grows steadily averages half of its range, and its RMS is 0.58 of it.
constexpr double kSteadyLevel = 0.6;
// Terms of random signs seldom take their running sum further than this many roots of Terms::squares.
constexpr double kChanceRange = 1.5;
// Scaling each factor, the scales' product, a global scale, and the bias.
constexpr double kScaleRoundings = 6;
constexpr double kTf32Error = 0x1p-10;

Accumulator accumulator_for(const Factor& a, const Factor& b, Accumulator wanted) {
  if (!is_hopper_fp8(a.type) || !is_hopper_fp8(b.type)) return Accumulator::Fp32;
  return wanted == Accumulator::Fast && (a.block > 0 || b.block > 0) ? Accumulator::Promoted : wanted;
}

double factor_error_for(const Factor& a, const Factor& b, const Arithmetic& arithmetic) {
  return (arithmetic.tf32 && a.type == DType::F32 ? kTf32Error : 0) +
         (a.scales || b.scales ? arithmetic.dequantised.relative_error() : 0);
}

}  // namespace

struct MatrixProduct::Element : Terms {
  Element(const Terms& terms, const RowFacts& of_a, const RowFacts& of_b, double addend)
      : Terms(terms),
        a(of_a),
        b(of_b),
        bias(addend),
        count(at_most(a.nonzeros, b.nonzeros)),
        root(std::sqrt(squares)),
        coherence(size > 0 ? at_least(range - kChanceRange * root, smooth) / size : 0) {}

  const RowFacts &a, &b;
  double bias;
  double count;  // at least the number of terms that are not zero
  double root;
  double coherence;  // the share of the terms that have one sign, beyond chance. Their errors line up.
};

struct MatrixProduct::Error {
  double variance = 0, drift = 0;
  double worst = 0;

  void operator+=(const Error& other) {
    variance += other.variance;
    drift += other.drift;
    worst += other.worst;
  }
};

MatrixProduct::MatrixProduct(const Factor& a, const Factor& b, Index k, const Arithmetic& arithmetic)
    : arithmetic_(arithmetic),
      accumulator_(accumulator_for(a, b, arithmetic.accumulator)),
      sums_(a, b, k, accumulator_ != Accumulator::Fp32),
      columns_(b.rows),
      per_chunk_(1 / at_least(static_cast<double>(k) / kChunk, 1)),
      root_per_chunk_(std::sqrt(per_chunk_)),
      steps_(static_cast<double>(k) / (a.type == DType::F32 ? kTf32Unit : kAmpereUnit).products),
      factor_error_(factor_error_for(a, b, arithmetic)),
      flushes_factors_(format_of(a.type).min_normal == kF32MinNormal ||
                       (arithmetic.flushes_f16 && a.type == DType::F16)) {
  if (accumulator_ == Accumulator::Fast) in_order_.emplace(a, b, k);
}

// One chain is the worst order. The bias may be its first term.
MatrixProduct::Error MatrixProduct::in_fp32_sums(const Element& x) const {
  const double bias = std::fabs(x.bias);
  // Every partial sum fits in 24 bits.
  const double least_step = (x.size + bias) * kU;
  if (least_step < x.a.step * x.b.step && least_step < lowest_bit(bias)) return {};
  const auto level = [&](double between_chunks) {
    return at_most(between_chunks + x.smooth * per_chunk_, x.size) + bias;
  };
  const double each = dot_error(static_cast<Index>(x.count));
  const double sigma =
      kU / 2 * (std::sqrt(x.count) + kScaleRoundings) * level(std::sqrt(x.range * x.range + x.squares));
  // A unit truncates its sum at every step, which loses up to u/2 on average whatever the terms' signs.
  const double truncated =
      kU * (at_most(steps_, x.count) / 2 + kScaleRoundings) * level(x.range + x.root * root_per_chunk_);
  const double aligned = x.coherence * each * level(kSteadyLevel * x.range + x.root);
  return {sigma * sigma, truncated + aligned, (each + roundings(kScaleRoundings)) * (x.size + bias)};
}

// Each term is cut towards zero at kFp8Step of the running sum. With one sign all of that is shrinkage. With
// random signs it is noise, and shrinkage of under a third of this deviation (fitted to a bit model).
MatrixProduct::Error MatrixProduct::in_13_bits(const Element& x) const {
  constexpr double kHeld = 2 / kFp8Step;  // Sums below so many steps lose nothing.
  const auto cuts = [](double sigma, double aligned) {
    // Equal terms may lose nearly three times the mean, which is 2·aligned more, or 12 of these deviations.
    return Error{sigma * sigma + aligned * aligned / 36, sigma / 3 + aligned, kInfinity};
  };
  const double peak = std::sqrt(x.peaks), run = at_most(x.count, kFp8Run);
  Error promoted;
  if (x.a.code_width * x.b.code_width >= kHeld) {
    // The four steps of a run begin with 0, 1/4, 1/2 and 3/4 of its sum.
    const double levels = run * (0.375 * x.coherence * x.size + peak / root_per_chunk_);
    promoted = cuts(kRmsCut * kFp8Step * std::sqrt(run) * peak,
                    kMeanCut * kFp8Step * (x.coherence * levels + std::fabs(x.sum)));
  }
  // No run of terms, even one that wraps round the end of k, adds up to more.
  const double highest = at_most((x.size + std::fabs(x.sum)) / 2, 2 * x.range + x.a.norm * x.b.norm);
  if (accumulator_ == Accumulator::Promoted) return promoted;
  if (highest < kHeld * x.a.code_step * x.b.code_step) return {};
  const double steady = kSteadyLevel * x.range;
  const double step = kFp8Step * (std::sqrt(steady * steady + x.peaks) + x.smooth * per_chunk_ / 2);
  // Equal terms lose up to a whole step each, and the steps of a steady sum average at most 3/8 of its range.
  const Error fast =
      cuts(kRmsCut * std::sqrt(x.count) * step, 0.375 / kSteadyLevel * x.coherence * x.count * step);
  return {at_least(fast.variance, promoted.variance), at_least(fast.drift, promoted.drift), kInfinity};
}

// Codes have few significands and tf32 may truncate, so these errors need not average out.
MatrixProduct::Error MatrixProduct::of_rounded_factors(const Element& x) const {
  const double both = factor_error_ * (2 + factor_error_);
  return {both * both / 6 * x.squares, both * std::fabs(x.sum), both * x.size};
}

MatrixProduct::Error MatrixProduct::of_rounded_partials(const Element& x) const {
  const RoundingPoint& point = arithmetic_.partial_sums;
  const double u = point.relative_error(), tiny = point.absolute_error(), bias = std::fabs(x.bias);
  const double level = at_most(std::hypot(kSteadyLevel * x.range, x.root / 2), x.size) + bias;
  return {kRoundingVariance * u * u * (x.squares + kMostSplits * level * level) + kMostSplits * tiny * tiny,
          x.coherence * kMostSplits * u * level / 2, (kMostSplits + 1) * (u * (x.size + bias) + 2 * tiny)};
}

// A product, a partial sum, a scale or the bias may be flushed, and so may a factor that fp32 holds as a
// subnormal.
double MatrixProduct::flushed_part(const Element& x) const {
  const double factors = flushes_factors_ ? x.a.subnormal * x.b.largest + x.b.subnormal * x.a.largest : 0;
  return at_most(factors + 2 * x.count * kF32MinNormal * x.a.gain * x.b.gain, x.size) +
         (std::fabs(x.bias) < kF32MinNormal ? std::fabs(x.bias) : 0);
}

std::pair<Interval, Noise> MatrixProduct::answer(const Element& x) const {
  const double y = x.sum + x.bias;
  if (at_least(x.a.largest_scale, x.b.largest_scale) > kLargestScale) return {unjudged(y), {}};
  if (std::isnan(y)) return {kMustBeNaN, {}};
  // A compensated or rescaled sum turns an infinity into NaN.
  if (std::isinf(y)) return {or_nan(exactly(y)), {}};

  const double lost = flushed_part(x);
  Error error = in_fp32_sums(x);
  error += {0, lost, lost};
  if (factor_error_ > 0) error += of_rounded_factors(x);
  if (arithmetic_.partial_sums.rounds() != Rounds::Skipped) error += of_rounded_partials(x);
  if (x.size + std::fabs(x.bias) + error.worst > kF32Max) return {unjudged(y), {}};
  const auto reach = [&] {
    return at_most(arrays::kReach * std::sqrt(error.variance) + error.drift, error.worst);
  };
  const double slack = reach();
  Interval sum = around(x.sum, slack);
  if (accumulator_ != Accumulator::Fp32) {
    error += in_13_bits(x);
    // Cuts go towards zero, so the sum stays between that of the negative terms and that of the positive.
    sum = {x.sum, at_least(x.sum - reach(), (x.sum - x.size) / 2 - slack),
           at_most(x.sum + reach(), (x.sum + x.size) / 2 + slack)};
  }
  if (arithmetic_.before_bias.rounds() != Rounds::Skipped && x.bias != 0) {
    const Rounder round = arithmetic_.before_bias.rounder();
    // Equal sums are rounded alike, whatever bias follows.
    const double step = round.ulp(x.sum);
    error += {step * step / 12, std::fabs(round(x.sum) - x.sum)};
  }
  return {with_bias(sum, x.bias), {error.variance, 0, error.drift}};
}

Interval MatrixProduct::with_bias(Interval sum, double bias) const {
  const Interval once = sum + exactly(bias);
  if (arithmetic_.before_bias.rounds() == Rounds::Skipped || bias == 0) return flushed(once);
  return flushed(hull(once, widened(rounded(sum, arithmetic_.before_bias.rounder()) + exactly(bias), kU)));
}

// Of each interval that reaches a large loss, keeps the part in which the stored value lies: a small loss, or
// that of the bit model. Any other loss within it may be right or wrong, and is not judged.
[[gnu::noinline]] void MatrixProduct::question_losses(Index row, std::span<const double> bias,
                                                      std::span<const double> stored, Fields& bounds) {
  std::vector<Interval> modelled;
  bool all_judged = true;
  for (Index j = 0; j < columns_; ++j) {
    const Element x(sums_.at(row, j), sums_.a(row), sums_.b(j), bias.empty() ? 0 : bias[j]);
    const Interval whole{bounds[0][j], bounds[1][j], bounds[2][j]};
    const auto holds = [&](Interval y) {
      return arithmetic_.store(y.lo) <= stored[j] && stored[j] <= arithmetic_.store(y.hi);
    };
    // The cuts' mean, which grows with the count, must stand out of their noise.
    const bool loses = x.coherence * std::sqrt(x.count) > arrays::kReach * kRmsCut;
    if (!loses || !std::isfinite(whole.hi - whole.lo) || !holds(whole)) continue;
    // Near a sum that cancels, the share is of the largest that it has been.
    Interval part = with_bias(around(x.sum, kMostUnexplainedLoss * x.range), x.bias);
    if (!holds(part)) {
      if (modelled.empty()) modelled = in_order_->row(row);
      part = with_bias(modelled[j], x.bias);
    }
    Interval kept{whole.exact, at_least(part.lo, whole.lo), at_most(part.hi, whole.hi)};
    if (!holds(part)) {
      // A loss beyond the drift is left to the statistics, which may convict. One element keeps them from
      // acquitting.
      if (!all_judged && std::fabs(stored[j] - whole.exact) > in_13_bits(x).drift) continue;
      kept = unjudged();
      all_judged = false;
    }
    if (kept.lo > kept.hi) continue;
    bounds[1][j] = kept.lo;
    bounds[2][j] = kept.hi;
  }
}

[[gnu::flatten]] Value MatrixProduct::row(Index row, std::span<const double> bias,
                                          std::span<const double> stored) {
  Fields bounds(3, columns_), noises(3, columns_);
  bool ordinary = true;
  for (Index j = 0; j < columns_; ++j) {
    const auto [y, noise] = answer({sums_.at(row, j), sums_.a(row), sums_.b(j), bias.empty() ? 0 : bias[j]});
    bounds[0][j] = y.exact;
    bounds[1][j] = y.lo;
    bounds[2][j] = y.hi;
    noises[0][j] = noise.own;
    noises[1][j] = noise.shared;
    noises[2][j] = noise.drift;
    ordinary = ordinary && is_ordinary(y);
  }
  if (in_order_ && !stored.empty()) {
    question_losses(row, bias, stored, bounds);
    ordinary = false;
  }
  return {{1, columns_}, std::move(bounds), ordinary, std::move(noises)};
}

}  // namespace kassay::gemm
