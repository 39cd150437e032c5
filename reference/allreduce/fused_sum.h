// s = the sum over ranks + the residual, for a run of elements, as a fused kernel may hold it in fp32.
#pragma once

#include <optional>

#include "kassay/reference/allreduce/fused_conventions.h"
#include "kassay/reference/allreduce/ranks.h"

namespace kassay::allreduce {

class FusedSum {
 public:
  FusedSum(Addends ranks, std::vector<double> residual, Extent extent, DType t);

  [[nodiscard]] Value total(RankSum way, Rounding mode) const;
  // Yields a ring's `s` as residual_out, with its noise. `stored` is the kernel's, or empty.
  void expect_ring(const Value& s, Index first, const std::vector<double>& stored, const Sink& sink) const;

  // The part of a ring's s that agrees with the `stored` R(s); that itself, if the norm reads it back.
  [[nodiscard]] Value narrowed(const Value& s, const std::vector<double>& stored, Rounding mode,
                               bool reads_back) const;

 private:
  [[nodiscard]] Totals totals() const;
  [[nodiscard]] std::optional<Value> fp32_sum_behind(const std::vector<double>& stored, Rounding mode) const;

  Totals of_ranks_;
  Addends terms_;  // the ranks, then the residual
  Extent extent_;
  DType t_;
};

}  // namespace kassay::allreduce
