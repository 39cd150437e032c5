// The small matrix products of the oracles.
#pragma once

#include "kassay/reference/formats/tensor.h"

namespace kassay {

// Row-major, with `stride` elements from one row to the next.
template <class Scalar>
struct MatrixView {
  Scalar* data;
  Index rows, columns, stride;
};

// Of a row-major Eigen matrix or block.
template <class Matrix>
auto view_of(Matrix&& matrix) {  // NOLINT(cppcoreguidelines-missing-std-forward): blocks are temporaries.
  using Scalar = std::remove_pointer_t<decltype(matrix.data())>;
  return MatrixView<Scalar>{matrix.data(), matrix.rows(), matrix.cols(), matrix.outerStride()};
}

enum class Product : std::uint8_t { Assign, Add };

// result = a·b, or result += a·b. For float and double. The last bits depend on the processor.
template <class Scalar>
void multiply(MatrixView<const Scalar> a, MatrixView<const Scalar> b, Product mode,
              MatrixView<Scalar> result);

}  // namespace kassay
