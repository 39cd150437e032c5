// The sum over ranks of a run of elements, as each kind of algorithm may form it.
#pragma once

#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay::allreduce {

inline constexpr Index kMostRanks = 8;

// Equally long runs of elements, one for each term of the sum.
using Addends = std::vector<std::vector<double>>;

// Each rank's x from flat index `first` of its slice, as the variant's known bug leaves it.
Addends read_ranks(const Problem& problem, const Variant& variant, Index first, Index count);
// The known bug that leaves this rank out of the sum.
std::string without_rank(Index rank);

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
// better, and is not yet rounded to the accumulator.
IntervalRow sum_in_any_order(const Totals& totals, DType accumulator, Rounding mode = Rounding::NearestEven);

// Serial fp32 additions, bit for bit. Element i starts at term first_term[i] and wraps round.
IntervalRow sum_in_turn(const Addends& addends, const std::vector<Index>& first_term);

}  // namespace kassay::allreduce
