#include "kassay/reference/error/attention/merge.h"

#include <algorithm>
#include <vector>

#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/support/scratch.h"

namespace kassay::attention {
namespace {

bool has_nan(std::span<const double> numbers) {
  return std::ranges::any_of(numbers, [](double x) { return std::isnan(x); });
}

double underflow_of(const RoundingPoint& step) { return at_least(step.absolute_error(), kF32MinNormal); }

}  // namespace

double exact_log_sum_exp(std::span<const double> logits) {
  double top = -kInfinity, sum = 0;
  for (const double logit : logits) top = at_least(logit, top);
  if (top == -kInfinity) return top;
  for (const double logit : logits) sum += std::exp(logit - top);
  return top + std::log(sum);
}

Interval log_sum_exp(std::span<const double> logits, const RoundingPoint& step) {
  if (has_nan(logits)) return kAnyValue;
  if (std::ranges::any_of(logits, [](double logit) { return logit > kF32Max / 2; })) return unjudged();
  const double total = exact_log_sum_exp(logits);
  if (total == -kInfinity) return exactly(total);
  const auto count = static_cast<double>(logits.size());
  // A running maximum rescales once for each term: a subtraction, exp, a product and an addition. A term's
  // own exp, the reciprocal of the sum and the product with it are no worse than three more.
  const double summing = (kMathError + 3 * kU + step.relative_error()) * (count + 3);
  // The sum is at most `count`. Near 1 a fast logarithm's error is absolute.
  const double logarithm = kLogError * (2 + std::log(count));
  // Four roundings at the size of the result: two for a change of base, adding the maximum, and changing
  // back.
  return around(total, summing + logarithm + 4 * kU * std::fabs(total));
}

Value softmax_weights(std::span<const double> logits, Interval total, const RoundingPoint& step) {
  const Extent extent{std::ssize(logits), 1};
  if (has_nan(logits)) return filled(extent, kMustBeNaN);
  if (!(radius(total) <= 1)) return filled(extent, unjudged());
  // Numerator and denominator take the same steps, but weighted_sum answers for the numerator's additions.
  const double common = 2 * radius(total) - kU * static_cast<double>(extent.rows);
  return Value::of(extent, [&](Index s) {
    // Past this a weight is zero in fp32 many times over.
    constexpr double kLargestGap = 200;
    const double weight = std::exp(logits[s] - total.exact),
                 gap = at_most(total.exact - logits[s], kLargestGap);
    // The gap takes a change of base and a subtraction.
    const double relative = std::expm1(common + exp_error(gap) + 3 * kU * gap);
    return around(weight, weight * relative + at_most(2 * weight, underflow_of(step)));
  });
}

Value weighted_sum(const Value& weights, std::span<const double> values, const RoundingPoint& step) {
  const Index count = weights.size(), width = std::ssize(values) / count;
  const auto terms = static_cast<double>(count);
  Scratch sum(width, 0.0), error(width, 2 * terms * underflow_of(step));  // of each product and each sum
  for (Index s = 0; s < count; ++s) {
    const Interval weight = weights[s];
    vector_loop([width, weight, doubt = radius(weight) + roundings(terms) * magnitude(weight),
                 row = &values[s * width], sum = sum.data(), error = error.data()] {
      KASSAY_INDEPENDENT_ITERATIONS
      for (Index c = 0; c < width; ++c) {
        sum[c] += weight.exact * row[c];
        error[c] += doubt * std::fabs(row[c]);
      }
    });
  }
  // Before the division by the sum, each weight may be 1.
  const auto fits = [limit = kF32Max / terms, sum = sum.data(), error = error.data()](Index c) {
    return std::fabs(sum[c]) + error[c] < limit;
  };
  Value result = Value::of(
      {1, width}, [sum = sum.data(), error = error.data()](Index c) { return around(sum[c], error[c]); });
  if (count_where(width, fits) == width) return result;
  return result.replaced([&](Index c, Interval plain) {
    if (fits(c)) return plain;
    for (Index s = 0; s < count; ++s) {
      if (std::isnan(weights[s].lo) || std::isnan(values[s * width + c])) return kMustBeNaN;
    }
    return unjudged();
  });
}

Value as_interpolation(const Value& sum, const Value& weights, std::span<const double> values) {
  if (!weights.ordinary()) return sum;
  // The difference, the product and the sum are rounded.
  const double doubt = at_least(radius(weights[0]), radius(weights[1])) + 3 * kU;
  return sum.replaced([doubt, a = values.data(), b = &values[sum.size()]](Index c, Interval y) {
    const double size = std::fabs(a[c]) + std::fabs(b[c]);
    return size <= kF32Max ? widened(y, 0, doubt * size) : y;
  });
}

Interval as_interpolation(Interval total, std::span<const double> logits) {
  // The difference, the two steps of log sigmoid that have its size, and a change of base.
  const double error = 4 * kU * (std::fabs(logits[0]) + std::fabs(logits[1]));
  return std::isfinite(radius(total)) ? widened(total, 0, error) : total;
}

Value with_stored_parts(const Value& whole, std::span<const double> weights, std::span<const double> parts,
                        DType type, Rounding mode) {
  const Format& format = format_of(type);
  const bool truncates = mode == Rounding::Truncate;
  const double roundoff = format.unit_roundoff() * (truncates ? 2 : 1);
  std::vector<double> worst(whole.size()), squares(whole.size());
  for (const double* part = parts.data(); const double weight : weights) {
    for (Index c = 0; c < whole.size(); ++c) {
      const double error = weight * roundoff * at_least(std::fabs(*part++), format.min_normal);
      worst[c] += std::isfinite(error) ? error : 0;
      squares[c] += std::isfinite(error) ? error * error : 0;
    }
  }
  Value bounds = whole.replaced([&](Index c, Interval y) { return y + around(0, worst[c]); });
  if (!whole.has_noise()) return bounds;
  return bounds.with_noise([&](Index c) {
    // Parts that hold equal values round alike, and then their errors add up to that of one.
    const double alike = roundoff * std::fabs(whole[c].exact);
    const Noise old = whole.noise(c);
    return Noise{old.own + kRoundingVariance * at_least(squares[c], alike * alike), old.shared,
                 old.drift + (truncates ? alike / 2 : 0)};
  });
}

}  // namespace kassay::attention
