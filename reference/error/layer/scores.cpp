#include "kassay/reference/error/layer/scores.h"

#include <algorithm>
#include <vector>

#include "kassay/reference/error/arithmetic.h"
#include "kassay/reference/error/functions.h"

namespace kassay::layer {

Value softmax_ratios(const Value& x) {
  const auto [rows, n] = x.extent();
  std::vector<double> log_sums(rows);
  for (Index row = 0; row < rows; ++row) {
    const std::span<const double> logits(x.centres() + row * n, n);
    const double top = std::ranges::max(logits);
    double total = 0;
    for (const double logit : logits) total += std::exp(logit - top);
    log_sums[row] = top + std::log(total);
  }
  // A kernel subtracts the log of the sum, or else the maximum, which errs less, and then divides. It may
  // scale both terms by log2(e) first.
  return exp(add(x, -Value::given(log_sums, {rows, 1}), Grouping::Distributed)) / 1.0;
}

Value sigmoid_by_tanh(const Value& x, bool approximate) {
  // The sigmoid's own interval already holds the rounding of the sum.
  return sigmoid(x).replaced([error = approximate ? kFastTanhError : kMathError](Index, Interval v) {
    const Interval wide = widened(v, 0, error * at_least(v.hi - 0.5, 0.5 - v.lo));
    return Interval{v.exact, at_least(wide.lo, 0), wide.hi};
  });
}

}  // namespace kassay::layer
