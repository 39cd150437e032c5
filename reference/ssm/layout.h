// The way from tensors to the matrices of the oracles, and back.
#pragma once

#include "kassay/reference/error/scan/matrix.h"
#include "kassay/reference/op/problem.h"

namespace kassay::ssm {

using scan::Column;
using scan::Estimate;
using scan::Matrix;
using scan::Row;
using scan::Uncertain;

// tensor[tokens, middle, :] of a tensor with three axes.
Matrix read_rows(const Tensor& tensor, Span tokens, Index middle);
// Numbers that a kernel is given.
Value value_of(const Matrix& numbers);

// Oracles hold a state as N×P, whichever way round it is stored.
class StateLayout {
 public:
  explicit StateLayout(const Problem& problem);

  // `index` counts the states of all heads.
  [[nodiscard]] Matrix read(const Tensor& states, Index index) const;
  void expect(std::string_view output, Index index, const Estimate& state, const Sink& sink) const;

 private:
  Index n_, p_;
  bool transposed_;
};

}  // namespace kassay::ssm
