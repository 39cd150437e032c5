// The last step of a scan: y = (Cᵀ·S + D·x)·silu(z).
#pragma once

#include <span>
#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay::ssm {

// The P columns of one token and head.
struct HeadRow {
  Index token, head;
  std::span<const double> x;
  std::span<const double> sum, radius;  // Cᵀ·S. Where they are not finite, y is outside the domain.
  std::span<const double> variance;     // of the sum, for an op with a noise model
  double sharers = 1;                   // See Expected.
};

class Readout {
 public:
  Readout(const Problem& problem, const Variant& variant);

  void expect(const HeadRow& row, const Sink& sink) const;

 private:
  [[nodiscard]] IntervalRow gates(Index first, Index count) const;

  std::vector<double> skip_;
  const Tensor* z_;
  const Interval* silu_ = nullptr;
  bool late_skip_, sigmoid_;
};

}  // namespace kassay::ssm
