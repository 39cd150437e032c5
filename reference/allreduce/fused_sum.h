// s = the sum over ranks + the residual, for a run of elements, as a fused kernel may hold it in fp32.
#pragma once

#include <optional>

#include "kassay/reference/allreduce/ring_noise.h"

namespace kassay::allreduce {

class FusedSum {
 public:
  FusedSum(Addends ranks, std::vector<double> residual, DType t);

  // All terms in any order.
  [[nodiscard]] IntervalRow in_fp32() const;
  // The sum over ranks is rounded to T first: once, or at every hop.
  [[nodiscard]] IntervalRow with_ranks_rounded(Rounding mode) const;
  [[nodiscard]] IntervalRow by_ring(Rounding mode) const;
  // Yields a ring's `s` as residual_out, with its noise. `stored` is the kernel's, or empty.
  void expect_ring(const IntervalRow& s, Index first, const std::vector<double>& stored,
                   const Sink& sink) const;

  // Narrows a ring's s to what agrees with the `stored` R(s); to that itself, if the norm reads it.
  void narrow(IntervalRow& s, const std::vector<double>& stored, Rounding mode, bool reads_stored) const;

 private:
  [[nodiscard]] Totals totals() const;
  [[nodiscard]] IntervalRow round_and_add(IntervalRow over_ranks, Rounding mode) const;
  [[nodiscard]] std::optional<IntervalRow> fp32_sum_behind(const std::vector<double>& stored,
                                                           Rounding mode) const;
  [[nodiscard]] Index differences_from_a_ring(const std::vector<double>& stored, Rounding mode) const;

  Totals of_ranks_;
  Addends terms_;  // the ranks, then the residual
  DType t_;
};

}  // namespace kassay::allreduce
