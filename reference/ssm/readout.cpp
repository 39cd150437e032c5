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
  if (z_ == nullptr) return {count, [](Index) { return exactly(1); }};
  if (sigmoid_) {
    const std::vector<double> z = z_->values(first, count);
    return {count, [&](Index p) {
              return in_fp32(exactly(1 / (1 + std::exp(-z[p]))), exp_error(z[p]) + kMathError);
            }};
  }
  std::vector<std::uint16_t> codes(count);
  z_->read_bits(first, count, reinterpret_cast<std::byte*>(codes.data()));
  return activation::look_up(silu_, codes);
}

void Readout::expect(const HeadRow& row, const Sink& sink) const {
  const Index count = std::ssize(row.x);
  const Index first = (row.token * std::ssize(skip_) + row.head) * count;
  const IntervalRow gate = gates(first, count);
  const double early = late_skip_ ? 0 : skip_[row.head], late = skip_[row.head] - early;

  IntervalRow y(count, [&, early, late](Index p) {
    const Interval x = flushed(exactly(row.x[p]));
    const Interval skipped = in_fp32(x * early, 2 * kU);  // the product, and its share of the sum
    const Interval sum = in_fp32(around(row.sum[p], row.radius[p]) + skipped);
    return in_fp32(sum * gate[p], 2 * kU) + in_fp32(x * late, 2 * kU);
  });
  const auto is_special = [&, early](Index p) {
    const double before_gate = std::fabs(row.sum[p]) + row.radius[p] + std::fabs(early * row.x[p]);
    return (Index{before_gate <= kF32Max} & Index{std::fabs(gate[p].exact) < kInfinity} &
            Index{magnitude(y[p]) <= kF32Max}) == 0;
  };
  // A matrix product multiplies masked terms by 0, which spreads a NaN to tokens before it.
  y.patch(is_special, [&](Index p) { return std::isnan(row.x[p]) ? kMustBeNaN : anything(y[p].exact); });

  Scratch sigma(row.variance.size());
  fill_values(0, sigma, [&, early](Index p) {
    const double skipped = std::fabs(early * row.x[p]);
    const double fp32_steps =
        (radius_of(gate[p]) + 4 * kU * std::fabs(gate[p].exact)) * (std::fabs(row.sum[p]) + skipped) +
        kF32MinNormal;
    const double deviation =
        std::sqrt(row.variance[p] * gate[p].exact * gate[p].exact + fp32_steps * fp32_steps);
    return std::fabs(deviation + y[p].hi) < kInfinity ? deviation : kInfinity;
  });
  // One dominant token puts the same relative error in every column, so a row counts as one sample.
  Expected expected = y.as("y", first);
  expected.sigma = sigma;
  expected.sharers = row.sharers;
  sink(expected);
}

}  // namespace kassay::ssm
