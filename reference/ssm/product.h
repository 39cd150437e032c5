// The f64 matrices of the oracles, and their product.
#pragma once

#include <Eigen/Core>

namespace kassay::ssm {

// Their operators work element by element.
using Matrix = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Column = Eigen::Array<double, Eigen::Dynamic, 1>;
using Row = Eigen::Array<double, 1, Eigen::Dynamic>;

Matrix product(const Matrix& a, const Matrix& b);

}  // namespace kassay::ssm
