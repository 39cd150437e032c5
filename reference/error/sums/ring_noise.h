// The noise of a sum that is rounded to 16 bits at every hop. Its interval alone would hide a truncating
// store.
#pragma once

#include "kassay/reference/error/sums/sum.h"

namespace kassay::sums {

struct RingSum {
  Value sum;
  double freedom = 1;  // how many elements have a noise model. Their errors are independent.
};

// `sum` with the noise of a ring that rounds to nearest.
RingSum with_ring_noise(const Value& sum, const Addends& addends, const Totals& totals, DType dtype);

// Whether the `stored` sums never err away from zero, in a run so long that a ring would have.
bool looks_truncated(const Addends& addends, const Totals& totals, DType dtype,
                     const std::vector<double>& stored);

// Whether they differ from one ring's sums so often that, if they are an fp32 sum's, no ring gave them.
bool differs_from_rings(const Addends& addends, DType dtype, Rounding mode,
                        const std::vector<double>& stored);

}  // namespace kassay::sums
