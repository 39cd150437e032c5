#include "kassay/reference/error/gemm/product.h"

#include <algorithm>

#include "kassay/reference/error/arrays/spread.h"
#include "kassay/reference/error/gemm/fp8_unit.h"
#include "kassay/reference/error/matrix_unit.h"
#include "kassay/reference/support/vector_loop.h"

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

// dot_error() of a count that is held as a double: vectors cannot convert one.
double dot_error_of(double count) {
  constexpr auto in_roundings = [](double error) { return error / (1 + error) / kU; };
  constexpr double kLastStep = in_roundings(dot_error(0)), kEachTerm = in_roundings(dot_error(1)) - kLastStep;
  return roundings(kEachTerm * count + kLastStep);
}

struct Element : Terms {
  Element(const Terms& terms, const RowFacts& of_a, const RowFacts& of_b, double addend)
      : Terms(terms),
        a(of_a),
        b(of_b),
        bias(addend),
        count(at_most(a.nonzeros, b.nonzeros)),
        root(std::sqrt(squares)),
        coherence(at_least(range - kChanceRange * root, smooth) / (size > 0 ? size : kInfinity)) {}

  RowFacts a, b;
  double bias;
  double count;  // at least the number of terms that are not zero
  double root;
  double coherence;  // the share of the terms that have one sign, beyond chance. Their errors line up.
};

struct Error {
  double variance = 0, drift = 0;
  double worst = 0;

  void operator+=(const Error& other) {
    variance += other.variance;
    drift += other.drift;
    worst += other.worst;
  }

  [[nodiscard]] Error unless(bool absent) const {
    return {absent ? 0 : variance, absent ? 0 : drift, absent ? 0 : worst};
  }
  [[nodiscard]] double reach() const { return at_most(arrays::kReach * std::sqrt(variance) + drift, worst); }
};

// For terms that are finite.
struct Answer {
  Interval y;
  Noise noise;
  double peak;  // the most that a partial sum can be
};

// The rules for one result. Those that need no allowance have no branches, so that they vectorise.
struct Rules {
  const Arithmetic* arithmetic;
  double factor_error;
  double per_chunk, root_per_chunk;  // 1 over the number of chunks, and its root
  double steps;                      // of a matrix unit
  double flushes_factors;            // 1 or 0

  [[nodiscard]] Error in_fp32_sums(const Element& x) const;
  [[nodiscard]] Error in_13_bits(const Element& x, Accumulator where) const;
  [[nodiscard]] Error of_rounded_factors(const Element& x) const;
  [[nodiscard]] Error of_rounded_partials(const Element& x) const;
  [[nodiscard]] bool may_overflow_partials(const Element& x, const Error& error) const;
  [[nodiscard]] double flushed_part(const Element& x) const;
  [[nodiscard]] Interval with_bias(Interval sum, double bias) const;
  [[nodiscard]] Answer answer(const Element& x, Accumulator where, bool with_allowances) const;

  [[nodiscard]] bool rounds_before_bias(double bias) const {
    return arithmetic->before_bias.rounds() != Rounds::Skipped && bias != 0;
  }
  [[nodiscard]] bool rounds_partials() const { return arithmetic->partial_sums.rounds() != Rounds::Skipped; }
};

// One chain is the worst order. The bias may be its first term.
Error Rules::in_fp32_sums(const Element& x) const {
  const double bias = std::fabs(x.bias);
  const auto level = [&](double between_chunks) {
    return at_most(between_chunks + x.smooth * per_chunk, x.size) + bias;
  };
  const double each = dot_error_of(x.count);
  const double sigma =
      kU / 2 * (std::sqrt(x.count) + kScaleRoundings) * level(std::sqrt(x.range * x.range + x.squares));
  // A unit truncates its sum at every step, which loses up to u/2 on average whatever the terms' signs.
  const double truncated =
      kU * (at_most(steps, x.count) / 2 + kScaleRoundings) * level(x.range + x.root * root_per_chunk);
  const double aligned = x.coherence * each * level(kSteadyLevel * x.range + x.root);
  const bool fits_in_24_bits = (x.size + bias) * kU < at_most(x.a.step * x.b.step, lowest_bit(bias));
  return Error{sigma * sigma, truncated + aligned, (each + roundings(kScaleRoundings)) * (x.size + bias)}
      .unless(fits_in_24_bits);
}

// Each term is cut towards zero at kFp8Step of the running sum. With one sign all of that is shrinkage. With
// random signs it is noise, and shrinkage of under a third of this deviation (fitted to a bit model).
Error Rules::in_13_bits(const Element& x, Accumulator where) const {
  constexpr double kHeld = 2 / kFp8Step;  // Sums below so many steps lose nothing.
  const auto cuts = [](double sigma, double aligned) {
    // Equal terms may lose nearly three times the mean, which is 2·aligned more, or 12 of these deviations.
    return Error{sigma * sigma + aligned * aligned * (1.0 / 36), sigma * (1.0 / 3) + aligned, kInfinity};
  };
  const double peak = std::sqrt(x.peaks), run = at_most(x.count, kFp8Run);
  // The four steps of a run begin with 0, 1/4, 1/2 and 3/4 of its sum.
  const double levels = run * (0.375 * x.coherence * x.size + peak * (1 / root_per_chunk));
  const Error promoted = cuts(kRmsCut * kFp8Step * std::sqrt(run) * peak,
                              kMeanCut * kFp8Step * (x.coherence * levels + std::fabs(x.sum)))
                             .unless(x.a.code_width * x.b.code_width < kHeld);
  if (where == Accumulator::Promoted) return promoted;
  // No run of terms, even one that wraps round the end of k, adds up to more.
  const double highest = at_most((x.size + std::fabs(x.sum)) / 2, 2 * x.range + x.a.norm * x.b.norm);
  const double steady = kSteadyLevel * x.range;
  const double step = kFp8Step * (std::sqrt(steady * steady + x.peaks) + x.smooth * per_chunk / 2);
  // Equal terms lose up to a whole step each, and the steps of a steady sum average at most 3/8 of its range.
  const Error fast =
      cuts(kRmsCut * std::sqrt(x.count) * step, 0.375 / kSteadyLevel * x.coherence * x.count * step);
  return Error{at_least(fast.variance, promoted.variance), at_least(fast.drift, promoted.drift), kInfinity}
      .unless(highest < kHeld * x.a.code_step * x.b.code_step);
}

// Codes have few significands and tf32 may truncate, so these errors need not average out.
Error Rules::of_rounded_factors(const Element& x) const {
  const double both = factor_error * (2 + factor_error);
  return {both * both / 6 * x.squares, both * std::fabs(x.sum), both * x.size};
}

Error Rules::of_rounded_partials(const Element& x) const {
  const RoundingPoint& point = arithmetic->partial_sums;
  const double u = point.relative_error(), tiny = point.absolute_error(), bias = std::fabs(x.bias);
  const double level = at_most(std::hypot(kSteadyLevel * x.range, x.root / 2), x.size) + bias;
  return {kRoundingVariance * u * u * (x.squares + kMostSplits * level * level) + kMostSplits * tiny * tiny,
          x.coherence * kMostSplits * u * level / 2, (kMostSplits + 1) * (u * (x.size + bias) + 2 * tiny)};
}

// No choice of parts adds up to more than the terms of one sign.
bool Rules::may_overflow_partials(const Element& x, const Error& error) const {
  const double highest = (x.size + std::fabs(x.sum)) / 2 + std::fabs(x.bias) + error.worst;
  return rounds_partials() && std::isinf(arithmetic->partial_sums.rounder()(highest));
}

// A product, a partial sum, a scale or the bias may be flushed, and so may a factor that fp32 holds as a
// subnormal.
double Rules::flushed_part(const Element& x) const {
  const double factors = flushes_factors * (x.a.subnormal * x.b.largest + x.b.subnormal * x.a.largest);
  return at_most(factors + 2 * x.count * kF32MinNormal * x.a.gain * x.b.gain, x.size) +
         (std::fabs(x.bias) < kF32MinNormal ? std::fabs(x.bias) : 0);
}

Interval Rules::with_bias(Interval sum, double bias) const {
  const Interval once = sum + exactly(bias);
  if (!rounds_before_bias(bias)) return flushed(once);
  return flushed(hull(once, widened(rounded(sum, arithmetic->before_bias.rounder()) + exactly(bias), kU)));
}

// A vector loop gives the last two arguments as constants.
Answer Rules::answer(const Element& x, Accumulator where, bool with_allowances) const {
  const double lost = flushed_part(x);
  Error error = in_fp32_sums(x);
  error += {0, lost, lost};
  if (with_allowances && factor_error > 0) error += of_rounded_factors(x);
  if (with_allowances && rounds_partials()) error += of_rounded_partials(x);
  const double peak = with_allowances && may_overflow_partials(x, error)
                          ? kInfinity
                          : x.size + std::fabs(x.bias) + error.worst;
  const double slack = error.reach();
  Interval sum = around(x.sum, slack);
  if (where != Accumulator::Fp32) {
    error += in_13_bits(x, where);
    // Cuts go towards zero, so the sum stays between that of the negative terms and that of the positive.
    sum = {x.sum, at_least(x.sum - error.reach(), (x.sum - x.size) / 2 - slack),
           at_most(x.sum + error.reach(), (x.sum + x.size) / 2 + slack)};
  }
  if (!with_allowances || !rounds_before_bias(x.bias))
    return {flushed(sum + exactly(x.bias)), {error.variance, 0, error.drift}, peak};
  const Rounder round = arithmetic->before_bias.rounder();
  // Equal sums are rounded alike, whatever bias follows.
  const double step = round.ulp(x.sum);
  error += {step * step / 12, std::fabs(round(x.sum) - x.sum)};
  return {with_bias(sum, x.bias), {error.variance, 0, error.drift}, peak};
}

// In place of an Answer's interval, where that does not hold.
std::optional<Interval> special_answer(double y, double peak, double largest_scale) {
  if (largest_scale > kLargestScale) return unjudged(y);
  if (std::isnan(y)) return kMustBeNaN;
  // A compensated or rescaled sum turns an infinity into NaN.
  if (std::isinf(y)) return or_nan(exactly(y));
  return peak > kF32Max ? std::optional(unjudged(y)) : std::nullopt;
}

}  // namespace

struct MatrixProduct::Row {
  Rules rules;
  TermSums::Row terms;
  const double* bias;

  Element operator[](Index j) const { return {terms.at(j), terms.a, terms.b(j), bias[j]}; }
};

MatrixProduct::MatrixProduct(const Factor& a, const Factor& b, Index k, const Arithmetic& arithmetic)
    : arithmetic_(arithmetic),
      accumulator_(accumulator_for(a, b, arithmetic.accumulator)),
      sums_(a, b, k, accumulator_ != Accumulator::Fp32),
      no_bias_(b.rows),
      per_chunk_(1 / at_least(static_cast<double>(k) / kChunk, 1)),
      steps_(static_cast<double>(k) / (a.type == DType::F32 ? kTf32Unit : kAmpereUnit).products),
      factor_error_(factor_error_for(a, b, arithmetic)),
      flushes_factors_(format_of(a.type).min_normal == kF32MinNormal ||
                       (arithmetic.flushes_f16 && a.type == DType::F16)) {
  if (accumulator_ == Accumulator::Fast) in_order_.emplace(a, b, k);
}

// Of each interval that reaches a large loss, keeps the part in which the stored value lies: a small loss, or
// that of the bit model. Any other loss within it may be right or wrong, and is not judged.
[[gnu::noinline]] void MatrixProduct::question_losses(Index row, const Row& elements, const double* leans,
                                                      std::span<const double> stored, Fields& bounds) {
  const Rules& rules = elements.rules;
  std::vector<Interval> modelled;
  bool all_judged = true;
  for (Index j = 0; j < std::ssize(stored); ++j) {
    // The cuts' mean, which grows with the count, must stand out of their noise.
    if (!(leans[j] > arrays::kReach * kRmsCut)) continue;
    const Element x = elements[j];
    const Interval whole{bounds[0][j], bounds[1][j], bounds[2][j]};
    const auto holds = [&](Interval y) {
      return arithmetic_.store(y.lo) <= stored[j] && stored[j] <= arithmetic_.store(y.hi);
    };
    if (!std::isfinite(whole.hi - whole.lo) || !holds(whole)) continue;
    // Near a sum that cancels, the share is of the largest that it has been.
    Interval part = rules.with_bias(around(x.sum, kMostUnexplainedLoss * x.range), x.bias);
    if (!holds(part)) {
      if (modelled.empty()) modelled = in_order_->row(row);
      part = rules.with_bias(modelled[j], x.bias);
    }
    Interval kept{whole.exact, at_least(part.lo, whole.lo), at_most(part.hi, whole.hi)};
    if (!holds(part)) {
      // A loss beyond the drift is left to the statistics, which may convict. One element keeps them from
      // acquitting.
      if (!all_judged && std::fabs(stored[j] - whole.exact) > rules.in_13_bits(x, accumulator_).drift)
        continue;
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
  const Index columns = std::ssize(no_bias_);
  const Rules rules{&arithmetic_,          factor_error_, per_chunk_,
                    std::sqrt(per_chunk_), steps_,        flushes_factors_ ? 1.0 : 0.0};
  const Row elements{rules, sums_.row(row), bias.empty() ? no_bias_.data() : bias.data()};
  Fields bounds(3, columns), noises(3, columns), notes(2, columns);
  const auto fill = [elements, columns, exact = bounds[0], lo = bounds[1], hi = bounds[2], own = noises[0],
                     drift = noises[2], peak = notes[0],
                     lean = notes[1]](Accumulator where, bool with_allowances) {
    const Row local = elements;
    KASSAY_INDEPENDENT_ITERATIONS
    for (Index j = 0; j < columns; ++j) {
      Element x = local[j];  // GCC 12 keeps a const one in memory.
      const Answer answer = local.rules.answer(x, where, with_allowances);
      exact[j] = answer.y.exact;
      lo[j] = answer.y.lo;
      hi[j] = answer.y.hi;
      own[j] = answer.noise.own;
      drift[j] = answer.noise.drift;
      peak[j] = answer.peak;
      if (where == Accumulator::Fast) lean[j] = x.coherence * std::sqrt(x.count);
    }
  };
  if (factor_error_ > 0 || rules.rounds_partials() || rules.rounds_before_bias(bias.empty() ? 0 : 1)) {
    fill(accumulator_, true);
  } else if (accumulator_ == Accumulator::Fp32) {
    fill(Accumulator::Fp32, false);
  } else if (accumulator_ == Accumulator::Promoted) {
    fill(Accumulator::Promoted, false);
  } else {
    fill(Accumulator::Fast, false);
  }
  std::fill_n(noises[1], columns, 0);

  bool ordinary = true;
  for (Index j = 0; j < columns; ++j) {
    const double scale = at_least(elements.terms.a.largest_scale, elements.terms.b(j).largest_scale);
    if (const auto y = special_answer(bounds[0][j], notes[0][j], scale)) {
      bounds[0][j] = y->exact;
      bounds[1][j] = y->lo;
      bounds[2][j] = y->hi;
      noises[0][j] = noises[2][j] = 0;
    }
    ordinary = ordinary && is_ordinary({bounds[0][j], bounds[1][j], bounds[2][j]});
  }
  if (in_order_ && !stored.empty()) {
    question_losses(row, elements, notes[1], stored, bounds);
    ordinary = false;
  }
  return {{1, columns}, std::move(bounds), ordinary, std::move(noises)};
}

}  // namespace kassay::gemm
