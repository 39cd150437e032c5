// The rules of a chunked scan's stages, each of which starts from given decays, and of a single step.
#pragma once

#include <vector>

#include "kassay/reference/error/scan/matrix.h"

namespace kassay::scan {

// Roundings that two cumulative decays do not have in common, apart from the serial steps between them: a
// parallel scan of 256 tokens has 8 levels for each. Fitted, in that longer chunks and the products with A
// and log2(e) get no more: their roundings are never all at their worst.
inline constexpr double kDecayRoundings = 16;

// a·(d_0 + ... + d_i) for each i: in any order, with `a` applied first or last. From `terms` on d is zero.
Value scaled_running_sum(double a, const Value& d, Index terms);

// exp(exponent_j)·d_j as one row, where the exponent is the difference of the decays `to` and `from_j`. The
// error includes that of the product with one more factor.
Value decay_weights(const Row& exponent, double to, const Row& from, const Row& d);

// value·weight, as a matrix unit is given it. `round` is f64's for a convention that does not round it.
inline Interval operand(double value, Interval weight, const Rounder& round) {
  return flushed(rounded(in_fp32(weight * flushed(exactly(value)), 0), round));
}

// sum[i, :] += exp(exponent_i)·terms[i, :], in the accumulator that both products have counted.
void add_decayed(Uncertain& sum, const Row& exponents, const Uncertain& terms);

// exp(a·d)·state + d·b·xᵀ, for one row b and one row x.
Uncertain next_state(const Matrix& state, const Matrix& b, const Matrix& x, Interval d, double a);

// A run of elements of a state, on its way from chunk to chunk.
class Carry {
 public:
  explicit Carry(std::vector<double> initial);

  // s = exp(decay)·s + added, over a part of the run.
  void advance(Span part, double decay, const std::vector<double>& added);
  void round(const Rounder& rounder);
  // As one row.
  [[nodiscard]] Value value() const;

 private:
  std::vector<double> value_, size_, radius_;
};

}  // namespace kassay::scan
