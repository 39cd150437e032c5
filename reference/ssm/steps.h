// The step size d = clamp(softplus(dt + dt_bias), dt_min, dt_max).
#pragma once

#include <vector>

#include "kassay/reference/error/functions.h"
#include "kassay/reference/ssm/taps.h"

namespace kassay::ssm {

class StepSizes {
 public:
  StepSizes(const Scene<Taps>& scene, Softplus spelling);

  [[nodiscard]] Value of(const Value& dt, Index head) const;
  // One row, for at least one token.
  [[nodiscard]] Value at(Span tokens, Index head) const;
  [[nodiscard]] double a(Index head) const { return a_[head]; }

 private:
  const Taps& tap_;
  const Tensor& dt_;
  std::vector<double> a_, bias_;
  double min_, max_;
  bool has_softplus_;
  Softplus spelling_;
};

}  // namespace kassay::ssm
