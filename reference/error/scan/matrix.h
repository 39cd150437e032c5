// Matrices with a radius for each element, whose products cost two matrix products and not a loop of rules.
#pragma once

#include <Eigen/Core>
#include <span>

#include "kassay/reference/error/elementwise.h"

namespace kassay::scan {

// Their operators work element by element.
using Matrix = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Column = Eigen::Array<double, Eigen::Dynamic, 1>;
using Row = Eigen::Array<double, 1, Eigen::Dynamic>;

Matrix product(const Matrix& a, const Matrix& b);

inline std::span<const double> row_of(const Matrix& matrix, Index i) {
  return {&matrix(i, 0), static_cast<std::size_t>(matrix.cols())};
}

// A matrix whose elements a kernel holds to within `radius`.
struct Uncertain {
  Matrix exact, radius;

  template <class IntervalAt>
  static Uncertain from(Index rows, Index columns, IntervalAt interval_at) {
    Uncertain result{Matrix(rows, columns), Matrix(rows, columns)};
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) result.set(i, j, interval_at(i, j));
    }
    return result;
  }
  // Stored values, of which subnormal ones may be flushed.
  static Uncertain stored(Matrix values);
  static Uncertain zeros(Index rows, Index columns);
  // Leaves nothing to judge.
  static Uncertain unknown(Index rows, Index columns);

  void set(Index i, Index j, Interval x) {
    exact(i, j) = x.exact;
    radius(i, j) = kassay::radius(x);
  }
  void give_up(Index row) { radius.row(row) = kInfinity; }
  [[nodiscard]] Uncertain transposed() const { return {exact.transpose(), radius.transpose()}; }
  [[nodiscard]] Uncertain rounded(const Rounder& round) const;
  // What may be subnormal in `type` may be zero.
  [[nodiscard]] Uncertain read_by_flushing_unit(DType type) const;
};

// a·b as an fp32 accumulator or a matrix unit gives it, within a sum of `terms` products. `operands` is the
// type in which a matrix unit would hold them.
Uncertain product(const Uncertain& a, const Uncertain& b, Index terms, DType operands);

// With the error's variance and a bound on its mean. Both are empty where there is no noise model.
struct Estimate {
  Uncertain value;
  Matrix variance, drift;

  [[nodiscard]] Estimate transposed() const {
    return {value.transposed(), variance.transpose(), drift.transpose()};
  }
  // Some rows, for the other rules.
  [[nodiscard]] Value rows(Span part) const;
  [[nodiscard]] Value whole() const { return rows({0, value.exact.rows()}); }
};

// The answer for a value that is, or may become, NaN or infinite in fp32. `x` comes from IEEE arithmetic.
inline Interval within_range(Interval x) {
  if (std::isnan(x.exact)) return kMustBeNaN;
  if (std::isinf(x.exact)) return or_nan(exactly(x.exact));
  return x.lo >= -kF32Max && x.hi <= kF32Max ? x : unjudged(x.exact);
}

}  // namespace kassay::scan
