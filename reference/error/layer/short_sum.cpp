#include "kassay/reference/error/layer/short_sum.h"

#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/error/reductions.h"

namespace kassay::layer {

// The bound is that of `sum`, which is too slow on rows this short, and so gets only the special elements.
Value short_sum(const std::vector<Value>& terms) {
  const Index count = std::ssize(terms), size = terms.front().size();
  const Depth depth = Depth::any_order(count);
  const auto additions = static_cast<double>(depth.additions);
  std::vector<Interval> totals(size);
  std::vector<double> reach(size);
  for (const Value& term : terms) {
    const Ranges x(term);
    for (Index i = 0; i < size; ++i) {
      totals[i] = totals[i] + x[i];
      reach[i] += magnitude(x[i]);
    }
  }
  const double error = roundings(additions);
  for (Index i = 0; i < size; ++i) {
    if (reach[i] * (1 + error) <= kF32Max && !std::isnan(totals[i].exact)) {
      const double lost = at_most(additions * kF32MinNormal, reach[i]);  // Each partial sum may be flushed.
      totals[i] = in_fp32(widened(totals[i], 0, error * reach[i] + lost), 0);
    } else {
      totals[i] = sum(Value::of({1, count}, [&](Index j) { return terms[j][i]; }), depth)[0];
    }
  }
  return Value::of(terms.front().extent(), [all = totals.data()](Index i) { return all[i]; });
}

}  // namespace kassay::layer
