// The step size d = clamp(softplus(dt + dt_bias), dt_min, dt_max).
#pragma once

#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay::ssm {

class StepSizes {
 public:
  // `plain_log`: softplus may be log(1 + exp(v)) rather than log1p(exp(v)).
  StepSizes(const Problem& problem, const Variant& variant, bool plain_log);

  // NaN throughout for a dt or a bias that is not finite.
  [[nodiscard]] Interval of(double dt, Index head) const;
  [[nodiscard]] Interval at(Index token, Index head) const {
    return of(dt_->at(token * std::ssize(a_) + head), head);
  }
  [[nodiscard]] double a(Index head) const { return a_[head]; }

 private:
  [[nodiscard]] Interval softplus(Interval v) const;

  const Tensor* dt_;
  std::vector<double> a_, bias_;
  double min_, max_;
  bool softplus_, plain_log_, late_bias_, unlimited_, overflows_;
};

}  // namespace kassay::ssm
