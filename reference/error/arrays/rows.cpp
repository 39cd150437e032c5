#include "kassay/reference/error/arrays/rows.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <vector>

#include "kassay/reference/error/arrays/spread.h"
#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/error/reductions.h"
#include "kassay/reference/error/rounding_point.h"

namespace kassay::arrays {
namespace {

// The depth of a parallel sum, and twice what 1 to 16 long chains are seen to lose on these terms. Their
// worst case would hide a wrong divisor.
Depth depth_for(std::span<const double> terms) {
  constexpr Index kMostChains = 16;
  const Index n = std::ssize(terms), usual = Depth::parallel(n).additions,
              worst = Depth::any_order(n).additions;
  if (usual == worst) return {worst};
  std::array<float, 2 * kMostChains> forward{}, backward{};  // c chains have the places from c on
  double exact = 0, size = 0, lost = 0;
  // Unrolled, so that the chains stay in registers.
  for (Index first = 0; first < n; first += kMostChains) {
#pragma GCC unroll 16
    for (Index lane = 0; lane < kMostChains; ++lane) {
      const Index i = first + lane;
      const double next = i < n ? terms[i] : 0, last = i < n ? terms[n - 1 - i] : 0;
      exact += next;
      size += std::fabs(next);
#pragma GCC unroll 5
      for (Index chains = 1; chains <= kMostChains; chains *= 2) {
        forward[chains + lane % chains] += static_cast<float>(next);
        backward[chains + lane % chains] += static_cast<float>(last);
      }
    }
  }
  for (Index chains = 1; chains <= kMostChains; chains *= 2) {
    for (const float* sums : {&forward[chains], &backward[chains]})
      lost = at_least(lost, std::fabs(std::accumulate(sums, sums + chains, 0.0) - exact));
  }
  const double seen = 2 * lost / (kU * size);
  return {seen < static_cast<double>(worst - usual) ? usual + static_cast<Index>(seen) : worst};
}

// Most errors are so small that four terms of the series give expm1 to 14 digits.
double growth_by(double error) {
  return std::fabs(error) < 1e-3 ? error * (1 + error * (0.5 + error * (1.0 / 6 + error / 24)))
                                 : std::expm1(error);
}

// What the errors of a row come to in a weighted sum.
struct Weighted {
  double variance = 0, own = 0, shared = 0, drift = 0;

  void add(Noise noise, double weight, double repeats) {
    variance += repeats * weight * weight * noise.variance();
    own += weight * weight * noise.own;
    shared += weight * noise.shared;
    drift += weight * noise.drift;
  }
  // Shared deviations that cancel here may not in the kernel, so they never lower the variance.
  [[nodiscard]] Noise noise() const { return {at_least(variance - shared * shared, own), shared, drift}; }
};

Value from_parts(Extent extent, const std::vector<Interval>& bounds, const std::vector<Noise>& noises) {
  const Value plain = Value::of(extent, [data = bounds.data()](Index i) { return data[i]; });
  return noises.empty() ? plain : plain.with_noise([data = noises.data()](Index i) { return data[i]; });
}

// A row's exponentials, over their sum at the centres.
class Exponentials {
 public:
  Exponentials(const Value& x, Index row)
      : x_(x), first_(row * x.extent().columns), weights_(x.extent().columns), ends_(weights_.size()) {
    double top = -kInfinity;
    for (Index k = 0; k < size(); ++k) {
      note_special(x[first_ + k]);
      top = at_least(top, x[first_ + k].exact);
    }
    if (special_ || top == -kInfinity) {
      masked_ = !special_;
      return;
    }
    for (Index k = 0; k < size(); ++k) weights_[k] = std::exp(x[first_ + k].exact - top);
    const double total = std::reduce(weights_.begin(), weights_.end());
    log_sum_ = top + std::log(total);
    // An online softmax multiplies by one more exponential at each new maximum, which few elements are.
    const double rescalings = at_most(static_cast<double>(size()), 64);
    common_error_ =
        roundings(static_cast<double>(depth_for(weights_).additions)) + (kMathError + kU) * (rescalings + 2);
    for (Index k = 0; k < size(); ++k) {
      const Interval v = x[first_ + k];
      weights_[k] /= total;
      const double slip = v.hi == -kInfinity ? 0 : slip_at(v.hi);
      const auto at = [&, p = weights_[k]](double end) {
        if (p > kF32MinNormal && std::fabs(end - v.exact) < 1) return p + p * growth_by(end - v.exact);
        return end == -kInfinity ? 0 : std::exp(at_most(end - log_sum_, kLargestExponent));
      };
      ends_[k] = {weights_[k], at(v.lo - slip), at(v.hi + slip)};
      sums_ = sums_ + ends_[k];
    }
    if (sums_.hi >= std::exp(kLargestExponent) || sums_.lo == 0) {
      special_ = unjudged();
      is_finite_ = true;
    }
  }

  void append_softmax(const Value& counts, std::vector<Interval>& bounds, std::vector<Noise>& noises) const {
    // Too uncertain for anything more, as where the mask is the most negative number. NaN is still wrong.
    for (Index k = 0; is_finite_ && k < size(); ++k) {
      bounds.push_back({weights_[k], 0, 1 + common_error_});
      if (x_.has_noise()) noises.push_back({0, 0, 1});
    }
    if (is_finite_) return;
    if (special_ || masked_) {
      bounds.insert(bounds.end(), size(), special_.value_or(kMustBeNaN));
      if (x_.has_noise()) noises.insert(noises.end(), size(), Noise());
      return;
    }
    const Weighted all = x_.has_noise() ? weighted(counts) : Weighted();
    for (Index k = 0; k < size(); ++k) {
      // A weight is largest when its own element errs upward and all others downward.
      const auto [p, down, up] = ends_[k];
      const Interval share{p, down > 0 ? down / (down + at_least(sums_.hi - up, 0)) : 0,
                           up > 0 ? up / (up + at_least(sums_.lo - down, 0)) : 0};
      // Among the subnormals the exponential and the quotient are both rounded to a whole step.
      bounds.push_back(in_fp32({p, share.lo, share.hi + (up > 0 ? 0x1p-148 : 0)}, common_error_));
      if (!x_.has_noise()) continue;
      const Noise own = exponent_noise(k);
      const double others = at_least(all.variance - p * p * own.variance(), 0), rest = 1 - p;
      const double shared = merged(own.shared - all.shared, std::sqrt(others));
      const double variance = rest * rest * own.variance() + others;
      const double slope = p * growth(std::sqrt(variance));
      const double drift = rest * own.drift + at_least(all.drift - p * own.drift, 0) + common_error_;
      noises.push_back({slope * slope * at_least(variance - shared * shared, rest * rest * own.own),
                        slope * shared, p * growth_by(drift) + kF32MinNormal});
    }
  }

  void append_log_sum(const Value& counts, std::vector<Interval>& bounds, std::vector<Noise>& noises) const {
    if (special_ || masked_) {
      // Subtracting an infinite maximum gives NaN.
      bounds.push_back(has_infinity_ && !has_nan_ ? or_nan(exactly(kInfinity))
                                                  : special_.value_or(or_nan(exactly(-kInfinity))));
      if (x_.has_noise()) noises.emplace_back();
      return;
    }
    // The logarithm, the last addition and a change of base, once for a split and once for a merge.
    const double error = common_error_ + 2 * ulps(3) * (1 + std::log(static_cast<double>(size()))) +
                         roundings(6) * std::fabs(log_sum_);
    bounds.push_back(
        flushed({log_sum_, log_sum_ + std::log(sums_.lo) - error, log_sum_ + std::log(sums_.hi) + error}));
    if (!x_.has_noise()) return;
    const Noise noise = weighted(counts).noise();
    noises.push_back({noise.own, noise.shared, noise.drift + error});
  }

 private:
  static constexpr double kLargestExponent = 600;

  [[nodiscard]] Index size() const { return std::ssize(weights_); }

  void note_special(Interval v) {
    if (v.hi <= kF32Max && !std::isnan(v.exact)) return;
    has_nan_ = has_nan_ || std::isnan(v.lo);
    has_infinity_ = has_infinity_ || v.lo == kInfinity;
    special_ = has_nan_ || has_infinity_        ? kMustBeNaN
               : state_of(v) == State::AnyValue ? kAnyValue
                                                : unjudged();
  }

  // A scale that is folded into log2(e), and the subtraction, err relative to the element and to the maximum.
  [[nodiscard]] double slip_at(double v) const {
    return roundings(4) * (std::fabs(v) + std::fabs(log_sum_)) + exp_error(v - log_sum_);
  }

  // The secant of exp over the reach of an error, which is steeper than its tangent.
  static double growth(double sigma) {
    const double reach = kReach / 2 * sigma;
    return reach > 1e-3 ? std::expm1(reach) / reach : 1 + reach;
  }

  // The curvature of exp gives its error a mean.
  [[nodiscard]] Noise exponent_noise(Index k) const {
    if (weights_[k] == 0) return {};
    const Noise old = x_.noise(first_ + k);
    return {old.own, old.shared, old.drift + old.variance() / 2 + slip_at(x_[first_ + k].exact)};
  }

  [[nodiscard]] Weighted weighted(const Value& counts) const {
    Weighted all;
    for (Index k = 0; k < size(); ++k) {
      const Noise noise = exponent_noise(k);
      if (weights_[k] == 0) continue;
      const double steeper = growth(std::sqrt(noise.own));
      all.add({steeper * steeper * noise.own, noise.shared, noise.drift}, weights_[k],
              counts.centres()[first_ + k]);
    }
    return all;
  }

  const Value& x_;
  Index first_;
  std::vector<double> weights_;
  std::vector<Interval> ends_;
  Interval sums_{};
  double log_sum_ = 0, common_error_ = 0;
  std::optional<Interval> special_;
  bool masked_ = false, is_finite_ = false, has_nan_ = false, has_infinity_ = false;
};

// `append` gives `width` elements for each row.
Value of_exponentials(const Value& x, Index width, decltype(&Exponentials::append_softmax) append) {
  const Extent extent{x.extent().rows, width};
  const Value counts = x.has_noise() ? repeats(x) : Value();
  std::vector<Interval> bounds;
  std::vector<Noise> noises;
  bounds.reserve(extent.size());
  noises.reserve(x.has_noise() ? extent.size() : 0);
  for (Index row = 0; row < extent.rows; ++row) (Exponentials(x, row).*append)(counts, bounds, noises);
  return from_parts(extent, bounds, noises);
}

}  // namespace

Value row_sum(const Value& x) {
  const auto [rows, n] = x.extent();
  Depth depth{0};
  for (Index row = 0; row < rows; ++row)
    depth.additions =
        std::max(depth.additions, depth_for({x.centres() + row * n, static_cast<std::size_t>(n)}).additions);
  // A term may come from a product that the kernel never rounds, or applies to the sum.
  ++depth.additions;
  Value bounds = sum(x.without_noise(), depth);
  if (!x.has_noise()) return bounds;
  const Value counts = repeats(x);
  return bounds.with_noise([&, n = n, error = roundings(static_cast<double>(depth.additions))](Index row) {
    Weighted all;
    for (Index i = row * n; i < (row + 1) * n; ++i) {
      all.add(x.noise(i), 1, counts.centres()[i]);
      all.drift += error * magnitude(x[i]);
    }
    return all.noise();
  });
}

Value running_product(const Value& x, DType partial_type) {
  const Index n = x.extent().columns;
  // A row's later products all have this error too, so it is a drift and no noise.
  const auto rounding_at = [n, partial = RoundingPoint(Rounds::Blind, partial_type)](Index i, Interval v) {
    return i % n != 0 && is_ordinary(v) ? partial.relative_error() * magnitude(v) + partial.absolute_error()
                                        : 0;
  };
  std::vector<Interval> products;
  for (Index i = 0; i < x.size(); ++i) {
    const Interval before = i % n == 0 ? exactly(1) : products.back();
    const bool nan = std::isnan(before.lo) || std::isnan(x[i].lo);
    // Two roundings, since a scan multiplies partial products.
    products.push_back(nan                                        ? kMustBeNaN
                       : is_ordinary(before) && is_ordinary(x[i]) ? in_fp32(before * x[i], roundings(2))
                                                                  : unjudged(before.exact * x[i].exact));
    const double rounding = rounding_at(i, products.back());
    products.back().lo -= rounding;
    products.back().hi += rounding;
  }
  if (!x.has_noise()) return from_parts(x.extent(), products, {});
  const Value counts = repeats(x);
  std::vector<Noise> noises;
  for (Index i = 0; i < x.size(); ++i) {
    const double p = i % n == 0 ? 1 : products[i - 1].exact, factor = x[i].exact;
    const Noise old = i % n == 0 ? Noise() : noises.back(), added = x.noise(i);
    const double shared = factor * old.shared + p * added.shared;
    const double own = (factor * factor + added.variance()) * old.own +
                       added.variance() * old.shared * old.shared +
                       counts.centres()[i] * p * p * added.variance();
    noises.push_back({own, shared,
                      (std::fabs(factor) + added.drift) * old.drift + std::fabs(p) * added.drift +
                          roundings(2) * std::fabs(products[i].exact) + rounding_at(i, products[i]) +
                          kF32MinNormal});
  }
  return from_parts(x.extent(), products, noises);
}

Value softmax(const Value& x) {
  return of_exponentials(x, x.extent().columns, &Exponentials::append_softmax);
}

Value log_sum_exp(const Value& x) { return of_exponentials(x, 1, &Exponentials::append_log_sum); }

}  // namespace kassay::arrays
