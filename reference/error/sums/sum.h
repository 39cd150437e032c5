// A sum of a few terms for each of a run of elements, as over the ranks of an all-reduce. It knows more than
// the rule for rows does: which sums are exact, and what a 16-bit accumulator loses.
#pragma once

#include <vector>

#include "kassay/reference/error/value.h"
#include "kassay/reference/support/scratch.h"

namespace kassay::sums {

// So a sum has at most one term more than this.
inline constexpr Index kMostAdditions = 8;

// Equally long runs of elements, one for each term of the sum.
using Addends = std::vector<std::vector<double>>;

// What no order of the additions changes.
struct Totals {
  explicit Totals(const Addends& addends);
  void add(const std::vector<double>& x);

  // No partial sum is larger, roundings apart.
  [[nodiscard]] double reach(Index i) const { return at_least(positive[i], negative[i]); }

  Scratch sum;
  Scratch positive, negative;  // the magnitudes of the terms of each sign, summed
  Scratch granule;             // the largest power of two that divides every term
  Scratch nonzero;             // how many terms are

 private:
  void add(const double* x, Span part);
};

// Any tree of additions whose partial sums are kept in `accumulator`. The last addition is made in fp32 or
// better, and is not yet rounded to the accumulator. Like the next, it gives one row.
Value sum_in_any_order(const Totals& totals, DType accumulator, Rounding mode = Rounding::NearestEven);

// Serial fp32 additions, bit for bit. Element i starts at term first_term[i] and wraps round.
Value sum_in_turn(const Addends& addends, const std::vector<Index>& first_term);

}  // namespace kassay::sums
