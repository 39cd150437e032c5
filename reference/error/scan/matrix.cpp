#include "kassay/reference/error/scan/matrix.h"

#include "kassay/reference/error/matrix_unit.h"
#include "kassay/reference/support/product.h"

namespace kassay::scan {

Matrix product(const Matrix& a, const Matrix& b) {
  Matrix result(a.rows(), b.cols());
  multiply(view_of(a), view_of(b), Product::Assign, view_of(result));
  return result;
}

Uncertain Uncertain::stored(Matrix values) {
  Matrix radius = values.unaryExpr([](double x) { return std::fabs(x) < kF32MinNormal ? std::fabs(x) : 0; });
  return {std::move(values), std::move(radius)};
}

Uncertain Uncertain::zeros(Index rows, Index columns) {
  return {Matrix::Zero(rows, columns), Matrix::Zero(rows, columns)};
}

Uncertain Uncertain::unknown(Index rows, Index columns) {
  return {Matrix::Zero(rows, columns), Matrix::Constant(rows, columns, kInfinity)};
}

Uncertain Uncertain::rounded(const Rounder& round) const {
  return from(exact.rows(), exact.cols(),
              [&](Index i, Index j) { return kassay::rounded(around(exact(i, j), radius(i, j)), round); });
}

Uncertain Uncertain::read_by_flushing_unit(DType type) const {
  return {exact, exact.binaryExpr(radius, [least = format_of(type).min_normal](double value, double error) {
            return std::fabs(value) - error < least ? at_least(error, std::fabs(value)) : error;
          })};
}

Uncertain product(const Uncertain& a, const Uncertain& b, Index terms, DType operands) {
  // |Δa|·|b| + |a|·|Δb| + γ·|a|·|b|. With one operand as good as exact, a single product bounds all three.
  const double gamma = dot_error(terms);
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

Value Estimate::rows(Span part) const {
  const Extent extent{part.end - part.begin, value.exact.cols()};
  const auto from_part = [&](const Matrix& field) { return field.data() + part.begin * extent.columns; };
  Value bounds = Value::of(extent, [exact = from_part(value.exact), radius = from_part(value.radius)](
                                       Index i) { return around(exact[i], radius[i]); });
  if (!bounds.ordinary()) bounds = bounds.replaced([](Index, Interval x) { return within_range(x); });
  if (variance.size() == 0) return bounds;
  return bounds.with_noise([own = from_part(variance), mean = from_part(drift)](Index i) {
    return Noise{own[i], 0, mean[i]};
  });
}

}  // namespace kassay::scan
