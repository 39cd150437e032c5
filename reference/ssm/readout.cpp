#include "kassay/reference/ssm/readout.h"

#include "kassay/reference/activation/functions.h"
#include "kassay/reference/ssm/errors.h"

namespace kassay::ssm {

Readout::Readout(const Problem& problem, const Variant& variant)
    : skip_(problem.has("D") ? problem.input("D").values() : std::vector<double>(problem.dim("H"))),
      z_(problem.has("z") ? &problem.input("z") : nullptr),
      late_skip_(variant.is("skip-after-gate")),
      sigmoid_(variant.is("sigmoid-gate")) {
  if (z_ != nullptr) silu_ = activation::tabulate({activation::Function::Silu, z_->dtype(), variant}).data();
}

IntervalRow Readout::gates(Index first, Index count) const {
  IntervalRow gate(count);
  if (z_ == nullptr) {
    gate.fill([](Index) { return exactly(1); });
  } else if (sigmoid_) {
    const std::vector<double> z = z_->values(first, count);
    gate.fill(
        [&](Index p) { return in_fp32(exactly(1 / (1 + std::exp(-z[p]))), exp_error(z[p]) + kMathError); });
  } else {
    std::vector<std::uint16_t> codes(count);
    z_->read_bits(first, count, reinterpret_cast<std::byte*>(codes.data()));
    gate.fill([&](Index p) { return silu_[codes[p]]; });
  }
  return gate;
}

void Readout::expect(const HeadRow& row, const Sink& sink) const {
  const Index count = std::ssize(row.x);
  const Index first = (row.token * std::ssize(skip_) + row.head) * count;
  const IntervalRow gate = gates(first, count);
  const double early = late_skip_ ? 0 : skip_[row.head], late = skip_[row.head] - early;

  IntervalRow y(count);
  y.fill([&, early, late](Index p) {
    const Interval x = flushed(exactly(row.x[p]));
    const Interval skipped = in_fp32(x * early, 2 * kU);  // the product, and its share of the sum
    const Interval sum = in_fp32(around(row.sum[p], row.radius[p]) + skipped);
    return in_fp32(sum * gate[p], 2 * kU) + in_fp32(x * late, 2 * kU);
  });
  for (Index p = 0; p < count; ++p) {
    const double before_gate = std::fabs(row.sum[p]) + row.radius[p] + std::fabs(early * row.x[p]);
    if (before_gate <= kF32Max && std::isfinite(gate[p].exact) && magnitude(y[p]) <= kF32Max) continue;
    // A matrix product multiplies masked terms by 0, which spreads a NaN to tokens before it.
    y.set(p, std::isnan(row.x[p]) ? kMustBeNaN : anything(y[p].exact));
  }

  Expected expected = y.as("y", first);
  std::vector<double> sigma(row.variance.size());
  for (Index p = 0; p < std::ssize(sigma); ++p) {
    const double skipped = std::fabs(early * row.x[p]);
    const double fp32_steps =
        (radius_of(gate[p]) + 4 * kU * std::fabs(gate[p].exact)) * (std::fabs(row.sum[p]) + skipped) +
        kF32MinNormal;
    const double deviation =
        std::sqrt(row.variance[p] * gate[p].exact * gate[p].exact + fp32_steps * fp32_steps);
    sigma[p] = std::isfinite(deviation + y[p].hi) ? deviation : kInfinity;
  }
  // One dominant token puts the same relative error in every column, so a row counts as one sample.
  expected.sigma = sigma;
  expected.sharers = row.sharers;
  sink(expected);
}

}  // namespace kassay::ssm
