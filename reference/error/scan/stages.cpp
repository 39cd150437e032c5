#include "kassay/reference/error/scan/stages.h"

#include <algorithm>

namespace kassay::scan {
namespace {

// Far below fp32's range, and far above f64's slow subnormals.
constexpr double kNegligibleExponent = -300;

}  // namespace

Value scaled_running_sum(double a, const Value& d, Index terms) {
  std::vector<Interval> totals;
  double sum = 0, size = 0, inherited = 0;
  for (Index i = 0; i < d.size(); ++i) {
    sum += d[i].exact;
    size += magnitude(d[i]);
    inherited += radius(d[i]);
    // A term meets one product and the additions of the others, and each product may be flushed.
    const auto count = static_cast<double>(std::min(i + 1, terms));
    const double error = std::fabs(a) * (inherited + roundings(count) * size + count * kF32MinNormal);
    totals.push_back(size * at_least(std::fabs(a), 1) <= kF32Max
                         ? around(a * sum, error + count * kF32MinNormal)
                     : std::isnan(sum) ? kAnyValue
                                       : unjudged(a * sum));
  }
  return Value::of(d.extent(), [&](Index i) { return totals[i]; });
}

Value decay_weights(const Row& exponent, double to, const Row& from, const Row& d) {
  const Row factor = exponent.max(kNegligibleExponent).exp();
  return Value::of({1, exponent.size()}, [&, to](Index j) {
    // Either decay may be scaled by log2(e) before the subtraction.
    const double size = std::fabs(to) + std::fabs(from(j));
    // A parallel cumulative sum can rise by its roundings, and mamba_ssm caps the exponent at 0.
    const double rise = at_least(exponent(j), 0);
    const double error = 2 * kU * size + exp_error(at_least(exponent(j), kNegligibleExponent)) +
                         (rise <= kDecayRoundings * kU * size ? rise : 0);
    // exp(error) - 1, from above; past an error of 1 nothing is known.
    const double relative = error < 1 ? error * (1 + error) : kF32Max;
    return in_fp32(in_fp32(exactly(factor(j)), relative) * flushed(exactly(d(j))), 2 * kU);
  });
}

void add_decayed(Uncertain& sum, const Row& exponents, const Uncertain& terms) {
  for (Index i = 0; i < sum.exact.rows(); ++i) {
    const Interval factor = in_fp32(exactly(std::exp(exponents(i))), exp_error(exponents(i)) + kU);
    sum.exact.row(i) += factor.exact * terms.exact.row(i);
    sum.radius.row(i) +=
        factor.hi * terms.radius.row(i) + radius(factor) * terms.exact.row(i).abs() + kF32MinNormal;
  }
}

Uncertain next_state(const Matrix& state, const Matrix& b, const Matrix& x, Interval d, double a) {
  if (!std::isfinite(a * d.exact)) return Uncertain::unknown(state.rows(), state.cols());
  const Interval exponent = in_fp32(d * a, 2 * kU);  // A may have been scaled by log2(e).
  const Interval factor = in_fp32({std::exp(exponent.exact), std::exp(exponent.lo), std::exp(exponent.hi)},
                                  exp_error(exponent.exact) + kU);
  const double factor_error = factor.hi <= kF32Max ? radius(factor) : kInfinity;
  const double step_error = radius(d) + roundings(2) * magnitude(d);  // two products, in any order
  // Any of the three factors, or the product of two, may be flushed.
  const double flush = 4 * kF32MinNormal * (1 + magnitude(d));
  return Uncertain::from(state.rows(), state.cols(), [&, factor, d](Index n, Index p) {
    const double old = std::fabs(state(n, p)), term = b(n) * x(p);
    const double value = factor.exact * state(n, p) + d.exact * term;
    const double error =
        factor_error * old + step_error * std::fabs(term) + flush * (1 + std::fabs(b(n)) + std::fabs(x(p)));
    return around(value, error + kU * (std::fabs(value) + error));
  });
}

Carry::Carry(std::vector<double> initial)
    : value_(std::move(initial)), size_(value_), radius_(value_.size()) {
  for (std::size_t i = 0; i < size_.size(); ++i) {
    size_[i] = std::fabs(value_[i]);
    radius_[i] = size_[i] < kF32MinNormal ? size_[i] : 0;
  }
}

void Carry::advance(Span part, double decay, const std::vector<double>& added) {
  const double factor = std::exp(decay);
  // exp's own error and the product's. A factor that underflows may be flushed.
  const double error = factor > kF32Max             ? kInfinity
                       : factor < 2 * kF32MinNormal ? factor
                                                    : factor * (exp_error(decay) + 2 * kU);
  vector_loop([=, added = added.data(), value = value_.data(), size = size_.data(), radius = radius_.data()] {
    KASSAY_INDEPENDENT_ITERATIONS
    for (Index i = part.begin; i < part.end; ++i) {
      // Errors scale with the sum of magnitudes, so that they hold for any order of combining the
      // chunks.
      const double carried = factor * size[i], total = carried + std::fabs(added[i]);
      // Added to zero, a normal number stays as it is, and its ties are real.
      const bool is_exact = carried == 0 && total >= kF32MinNormal;
      const double sum = kU * total + at_most(total, 3 * kF32MinNormal);
      radius[i] = (factor + error) * radius[i] + error * size[i] + (is_exact ? 0 : sum);
      value[i] = factor * value[i] + added[i];
      size[i] = total;
    }
  });
}

void Carry::round(const Rounder& rounder) {
  for (std::size_t i = 0; i < value_.size(); ++i) {
    const Interval stored = rounded(around(value_[i], radius_[i]), rounder);
    value_[i] = stored.exact;
    radius_[i] = radius(stored);
  }
}

Value Carry::value() const {
  const Index count = std::ssize(value_);
  const double *value = value_.data(), *size = size_.data(), *error = radius_.data();
  Value plain = Value::of({1, count}, [=](Index i) { return around(value[i], error[i]); });
  const auto fits = [=](Index i) { return size[i] + error[i] <= kF32Max; };
  if (count_where(count, fits) == count) return plain;
  return plain.replaced(
      [=](Index i, Interval x) { return fits(i) ? x : within_range(around(x.exact, kInfinity)); });
}

}  // namespace kassay::scan
