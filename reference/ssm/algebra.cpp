#include "kassay/reference/ssm/algebra.h"

#include "kassay/reference/support/product.h"
#include "kassay/reference/ssm/errors.h"

namespace kassay::ssm {

Matrix product(const Matrix& a, const Matrix& b) {
  Matrix result(a.rows(), b.cols());
  multiply(view_of(a), view_of(b), Product::Assign, view_of(result));
  return result;
}

Matrix read_rows(const Tensor& tensor, Span tokens, Index middle) {
  const Index width = tensor.shape()[2];
  Matrix rows(tokens.end - tokens.begin, width);
  for (Index i = 0; i < rows.rows(); ++i) {
    tensor.read(((tokens.begin + i) * tensor.shape()[1] + middle) * width,
                {&rows(i, 0), static_cast<std::size_t>(width)});
  }
  return rows;
}

Uncertain Uncertain::stored(Matrix values) {
  Matrix radius = values.unaryExpr([](double x) { return std::fabs(x) < kF32MinNormal ? std::fabs(x) : 0; });
  return {std::move(values), std::move(radius)};
}

Uncertain product(const Uncertain& a, const Uncertain& b, Index terms, DType operands) {
  // |Δa|·|b| + |a|·|Δb| + γ·|a|·|b|. With one operand as good as exact, a single product bounds all three.
  const double gamma = sum_error(terms);
  // A matrix unit aligns products by their operands' exponent fields, so a subnormal counts as the least
  // normal.
  const auto weight = [gamma, least = format_of(operands).min_normal](const Uncertain& x) {
    return Matrix(x.exact.binaryExpr(x.radius, [=](double value, double radius) {
      const double size = std::fabs(value) + radius;
      return (size > 0 ? at_least(size, least) : size) + radius / gamma;
    }));
  };
  Uncertain result{product(a.exact, b.exact), product(weight(a), weight(b))};
  result.radius =
      gamma * result.radius + static_cast<double>(2 * terms) * kF32MinNormal;  // flushed products and sums
  // Past this a partial sum may overflow.
  result.radius = result.radius.unaryExpr([gamma](double r) { return r <= gamma * kF32Max ? r : kInfinity; });
  return result;
}

StateLayout::StateLayout(const Problem& problem, const Variant& variant)
    : n_(problem.dim("N")),
      p_(problem.dim("P")),
      transposed_((problem.parameters.word("state_layout") == "pn") != variant.is("state-transposed")) {}

Matrix StateLayout::read(const Tensor& states, Index index) const {
  Matrix state(transposed_ ? p_ : n_, transposed_ ? n_ : p_);
  states.read(index * state.size(), {state.data(), static_cast<std::size_t>(state.size())});
  if (transposed_) return state.transpose();
  return state;
}

void StateLayout::expect(std::string_view output, Index index, const Uncertain& state, const Sink& sink,
                         const Matrix& sigma) const {
  const Uncertain stored = transposed_ ? state.transposed() : state;
  const Matrix stored_sigma = transposed_ ? Matrix(sigma.transpose()) : sigma;
  IntervalRow row(n_ * p_);
  row.fill([&](Index i) { return around(stored.exact(i), stored.radius(i)); });
  for (Index i = 0; i < row.size(); ++i) {
    if (!(std::fabs(stored.exact(i)) + stored.radius(i) <= kF32Max)) row.set(i, within_range(row[i]));
  }
  Expected expected = row.as(output, index * row.size());
  expected.sigma = {stored_sigma.data(), static_cast<std::size_t>(stored_sigma.size())};
  // A rounding of B·w is common to a row of the state, and one of x·w to a column.
  expected.freedom = static_cast<double>(std::min(n_, p_));
  sink(expected);
}

}  // namespace kassay::ssm
