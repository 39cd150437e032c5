#include "kassay/reference/ssm/product.h"

#include <algorithm>

#include "kassay/reference/core/vector_loop.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace kassay::ssm {
namespace {

// Eigen picks its vectors when it is compiled, and spends a fifth of so small a product on packing. These
// operands fit in the cache as they are.
#ifdef __x86_64__
constexpr Eigen::Index kLanes = 8, kVectors = 4;

// NOLINTBEGIN(modernize-avoid-c-arrays, portability-simd-intrinsics)
template <int kRows>
[[KASSAY_AVX512]] void multiply_tile(const Matrix& a, const Matrix& b, Eigen::Index row, Eigen::Index column,
                                     Matrix& result) {
  const Eigen::Index depth = a.cols(), width = b.cols();
  __mmask8 exists[kVectors];
  for (int v = 0; v < kVectors; ++v)
    exists[v] = (1U << std::clamp<Eigen::Index>(width - column - v * kLanes, 0, kLanes)) - 1;
  __m512d sums[kRows][kVectors] = {};
  const double *left = a.data() + row * depth, *right = b.data() + column;
  for (Eigen::Index k = 0; k < depth; ++k) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const __m512d factors = _mm512_maskz_loadu_pd(exists[v], right + k * width + v * kLanes);
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i)
        sums[i][v] = _mm512_fmadd_pd(_mm512_set1_pd(left[i * depth + k]), factors, sums[i][v]);
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v)
      _mm512_mask_storeu_pd(&result(row + i, column) + v * kLanes, exists[v], sums[i][v]);
  }
}
// NOLINTEND(modernize-avoid-c-arrays, portability-simd-intrinsics)

void multiply_with_avx512(const Matrix& a, const Matrix& b, Matrix& result) {
  for (Eigen::Index column = 0; column < b.cols(); column += kVectors * kLanes) {
    Eigen::Index row = 0;
    for (; row + 6 <= a.rows(); row += 6) multiply_tile<6>(a, b, row, column, result);
    for (; row + 2 <= a.rows(); row += 2) multiply_tile<2>(a, b, row, column, result);
    if (row < a.rows()) multiply_tile<1>(a, b, row, column, result);
  }
}
#endif

}  // namespace

Matrix product(const Matrix& a, const Matrix& b) {
  Matrix result(a.rows(), b.cols());
#ifdef __x86_64__
  if (uses_avx512()) {
    multiply_with_avx512(a, b, result);
    return result;
  }
#endif
  result.matrix().noalias() = a.matrix() * b.matrix();
  return result;
}

}  // namespace kassay::ssm
