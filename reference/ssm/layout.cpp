#include "kassay/reference/ssm/layout.h"

#include "kassay/reference/op/yield.h"
#include "kassay/reference/support/loop_watch.h"

namespace kassay::ssm {

Matrix read_rows(const Tensor& tensor, Span tokens, Index middle) {
  check_in();  // A block of the scan is a whole sequence.
  const Index width = tensor.shape()[2];
  Matrix rows(tokens.end - tokens.begin, width);
  for (Index i = 0; i < rows.rows(); ++i) {
    tensor.read(((tokens.begin + i) * tensor.shape()[1] + middle) * width,
                {&rows(i, 0), static_cast<std::size_t>(width)});
  }
  return rows;
}

Value value_of(const Matrix& numbers) {
  return Value::given({numbers.data(), static_cast<std::size_t>(numbers.size())},
                      {numbers.rows(), numbers.cols()});
}

StateLayout::StateLayout(const Problem& problem)
    : n_(problem.dim("N")),
      p_(problem.dim("P")),
      transposed_(problem.parameters.word("state_layout") == "pn") {}

Matrix StateLayout::read(const Tensor& states, Index index) const {
  Matrix state(transposed_ ? p_ : n_, transposed_ ? n_ : p_);
  states.read(index * state.size(), {state.data(), static_cast<std::size_t>(state.size())});
  if (transposed_) return state.transpose();
  return state;
}

void StateLayout::expect(std::string_view output, Index index, const Estimate& state,
                         const Sink& sink) const {
  // A rounding of B·w is common to a row of the state, and one of x·w to a column.
  yield(sink, transposed_ ? state.transposed().whole() : state.whole(),
        {.output = output, .first = index * n_ * p_, .freedom = static_cast<double>(std::min(n_, p_))});
}

}  // namespace kassay::ssm
