// The f64 matrices of the oracles, and their way from and to tensors.
#pragma once

#include <Eigen/Core>
#include <span>

#include "kassay/reference/op/problem.h"

namespace kassay::ssm {

// Their operators work element by element.
using Matrix = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Column = Eigen::Array<double, Eigen::Dynamic, 1>;
using Row = Eigen::Array<double, 1, Eigen::Dynamic>;

Matrix product(const Matrix& a, const Matrix& b);

inline std::span<const double> row_of(const Matrix& matrix, Index i) {
  return {&matrix(i, 0), static_cast<std::size_t>(matrix.cols())};
}

// tensor[tokens, middle, :] of a tensor with three axes.
Matrix read_rows(const Tensor& tensor, Span tokens, Index middle);

// A matrix whose elements a kernel holds to within `radius`.
struct Uncertain {
  Matrix exact, radius;

  template <class IntervalAt>
  static Uncertain from(Index rows, Index columns, IntervalAt interval_at) {
    Uncertain result{Matrix(rows, columns), Matrix(rows, columns)};
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) {
        const Interval x = interval_at(i, j);
        result.exact(i, j) = x.exact;
        result.radius(i, j) = at_least(x.hi - x.exact, x.exact - x.lo);
      }
    }
    return result;
  }
  // Stored values, of which subnormal ones may be flushed.
  static Uncertain stored(Matrix values);
  [[nodiscard]] Uncertain transposed() const { return {exact.transpose(), radius.transpose()}; }
};

// a·b as an fp32 accumulator or a matrix unit gives it, within a sum of `terms` products. `operands` is the
// type in which a matrix unit would hold them.
Uncertain product(const Uncertain& a, const Uncertain& b, Index terms, DType operands);

// Oracles hold a state as N×P, whichever way round it is stored.
class StateLayout {
 public:
  StateLayout(const Problem& problem, const Variant& variant);

  // `index` counts the states of all heads.
  [[nodiscard]] Matrix read(const Tensor& states, Index index) const;
  void expect(std::string_view output, Index index, const Uncertain& state, const Sink& sink,
              const Matrix& sigma = {}) const;

 private:
  Index n_, p_;
  bool transposed_;
};

}  // namespace kassay::ssm
