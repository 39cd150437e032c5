#include "kassay/reference/core/product.h"

#include <Eigen/Core>
#include <algorithm>

#include "kassay/reference/core/vector_loop.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace kassay {
namespace {

// Eigen picks its vectors when it is compiled, and spends a fifth of so small a product on packing. These
// operands fit in the cache as they are.
#ifdef __x86_64__
// NOLINTBEGIN(modernize-avoid-c-arrays, portability-simd-intrinsics)
[[KASSAY_AVX512]] __m512d load(unsigned mask, const double* from) {
  return _mm512_maskz_loadu_pd(mask, from);
}
[[KASSAY_AVX512]] __m512 load(unsigned mask, const float* from) { return _mm512_maskz_loadu_ps(mask, from); }
[[KASSAY_AVX512]] void store(unsigned mask, double* to, __m512d x) { _mm512_mask_storeu_pd(to, mask, x); }
[[KASSAY_AVX512]] void store(unsigned mask, float* to, __m512 x) { _mm512_mask_storeu_ps(to, mask, x); }
[[KASSAY_AVX512]] __m512d fused(double a, __m512d b, __m512d c) {
  return _mm512_fmadd_pd(_mm512_set1_pd(a), b, c);
}
[[KASSAY_AVX512]] __m512 fused(float a, __m512 b, __m512 c) {
  return _mm512_fmadd_ps(_mm512_set1_ps(a), b, c);
}

constexpr int kVectors = 4;
template <class Scalar>
constexpr Index kLanes = 64 / sizeof(Scalar);

template <int kRows, class Scalar>
[[KASSAY_AVX512, gnu::flatten]] void multiply_tile(MatrixView<const Scalar> a, MatrixView<const Scalar> b,
                                                   Product mode, MatrixView<Scalar> result, Index row,
                                                   Index column) {
  constexpr Index kWidth = kLanes<Scalar>;
  const Scalar *left = a.data + row * a.stride, *right = b.data + column;
  Scalar* out = result.data + row * result.stride + column;
  unsigned exists[kVectors];
  decltype(load(0, left)) sums[kRows][kVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    exists[v] = (1U << std::clamp<Index>(b.columns - column - v * kWidth, 0, kWidth)) - 1;
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i)
      sums[i][v] = load(mode == Product::Add ? exists[v] : 0, out + i * result.stride + v * kWidth);
  }
  for (Index k = 0; k < a.columns; ++k) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const auto factors = load(exists[v], right + k * b.stride + v * kWidth);
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) sums[i][v] = fused(left[i * a.stride + k], factors, sums[i][v]);
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) store(exists[v], out + i * result.stride + v * kWidth, sums[i][v]);
  }
}
// NOLINTEND(modernize-avoid-c-arrays, portability-simd-intrinsics)

template <class Scalar>
void multiply_with_avx512(MatrixView<const Scalar> a, MatrixView<const Scalar> b, Product mode,
                          MatrixView<Scalar> result) {
  for (Index column = 0; column < b.columns; column += kVectors * kLanes<Scalar>) {
    Index row = 0;
    for (; row + 6 <= a.rows; row += 6) multiply_tile<6>(a, b, mode, result, row, column);
    for (; row + 2 <= a.rows; row += 2) multiply_tile<2>(a, b, mode, result, row, column);
    if (row < a.rows) multiply_tile<1>(a, b, mode, result, row, column);
  }
}
#endif

template <class Scalar>
auto as_eigen(MatrixView<Scalar> view) {
  using Matrix = Eigen::Matrix<std::remove_const_t<Scalar>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Viewed = std::conditional_t<std::is_const_v<Scalar>, const Matrix, Matrix>;
  return Eigen::Map<Viewed, 0, Eigen::OuterStride<>>(view.data, view.rows, view.columns, view.stride);
}

}  // namespace

template <class Scalar>
void multiply(MatrixView<const Scalar> a, MatrixView<const Scalar> b, Product mode,
              MatrixView<Scalar> result) {
#ifdef __x86_64__
  if (uses_avx512()) return multiply_with_avx512(a, b, mode, result);
#endif
  if (mode == Product::Assign) as_eigen(result).setZero();
  as_eigen(result).noalias() += as_eigen(a) * as_eigen(b);
}

template void multiply(MatrixView<const float>, MatrixView<const float>, Product, MatrixView<float>);
template void multiply(MatrixView<const double>, MatrixView<const double>, Product, MatrixView<double>);

}  // namespace kassay
