// The noise of a sum that is rounded to 16 bits at every hop. Its interval alone would hide a truncating
// store.
#pragma once

#include "kassay/reference/allreduce/sum.h"

namespace kassay::allreduce {

class RingNoise {
 public:
  RingNoise(const Addends& addends, const Totals& totals, DType dtype);

  // The same run with the noise model, which must outlive the result.
  [[nodiscard]] Expected added_to(Expected expected) const;

 private:
  std::vector<double> sigma_;
  double covered_ = 0;
};

// Whether the `stored` sums never err away from zero, in a run so long that a ring would have.
bool looks_truncated(const Addends& addends, const Totals& totals, DType dtype,
                     const std::vector<double>& stored);

}  // namespace kassay::allreduce
