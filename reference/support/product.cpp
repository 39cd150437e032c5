#include "kassay/reference/support/product.h"

#include <Eigen/Core>
#include <algorithm>
#include <stdexcept>

#include "kassay/reference/support/vector_loop.h"

#ifdef KASSAY_AVX512
#include <immintrin.h>
#endif

namespace kassay {
namespace {

// Eigen picks its vectors when it is compiled, so it has only AVX2. A BLAS picks them at run time, but was
// slower on the oracles' tiles (f64, 16 to 128 rows, one Zen 5 core, best of 40): this code gave 75 to 97
// GFLOP/s, OpenBLAS 0.3.34 gave 29 to 44 and BLIS 2.0 under 10. Neither knew the processor. Told to use their
// AVX-512 kernels, they reached 0.7 to 1.2 and 0.4 to 0.8 times this code's speed.
#ifdef KASSAY_AVX512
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

// Up to 128 rows and four vectors' columns of b, side by side so that they stay in the first cache.
template <class Scalar>
class Panel {
 public:
  static constexpr int kVectors = 4;
  static constexpr Index kLanes = 64 / sizeof(Scalar), kWidth = kVectors * kLanes, kDepth = 128;

  [[KASSAY_AVX512]] Panel(MatrixView<const Scalar> b, Index row, Index column)
      : depth_(std::min(kDepth, b.rows - row)) {
    for (int v = 0; v < kVectors; ++v)
      exists_[v] = (1U << std::clamp<Index>(b.columns - column - v * kLanes, 0, kLanes)) - 1;
    for (Index k = 0; k < depth_; ++k) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        vectors_[k][v] = load(exists_[v], b.data + (row + k) * b.stride + column + v * kLanes);
    }
  }

  // For kRows rows of a and of the result, which begin at this panel's first row and first column.
  template <int kRows>
  [[KASSAY_AVX512, gnu::flatten]] void multiply(const Scalar* a, Index a_stride, Product mode, Scalar* result,
                                                Index stride) const {
    Vector sums[kRows][kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i)
        sums[i][v] = load(mode == Product::Add ? exists_[v] : 0, result + i * stride + v * kLanes);
    }
    for (Index k = 0; k < depth_; ++k) {
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v)
          sums[i][v] = fused(a[i * a_stride + k], vectors_[k][v], sums[i][v]);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 6
      for (int i = 0; i < kRows; ++i) store(exists_[v], result + i * stride + v * kLanes, sums[i][v]);
    }
  }

 private:
  using Vector = decltype(load(0, static_cast<const Scalar*>(nullptr)));

  alignas(64) Vector vectors_[kDepth][kVectors];
  unsigned exists_[kVectors];
  Index depth_;
};
// NOLINTEND(modernize-avoid-c-arrays, portability-simd-intrinsics)

template <class Scalar>
void multiply_with_avx512(MatrixView<const Scalar> a, MatrixView<const Scalar> b, Product mode,
                          MatrixView<Scalar> result) {
  for (Index first = 0; first < b.rows; first += Panel<Scalar>::kDepth, mode = Product::Add) {
    for (Index column = 0; column < b.columns; column += Panel<Scalar>::kWidth) {
      const Panel<Scalar> panel(b, first, column);
      Index row = 0;
      const auto take_rows = [&]<int kRows>() {
        for (; row + kRows <= a.rows; row += kRows) {
          panel.template multiply<kRows>(a.data + row * a.stride + first, a.stride, mode,
                                         result.data + row * result.stride + column, result.stride);
        }
      };
      take_rows.template operator()<6>();
      take_rows.template operator()<2>();
      take_rows.template operator()<1>();
    }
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
  if (a.columns != b.rows || result.rows != a.rows || result.columns != b.columns)
    throw std::logic_error("the shapes of a matrix product do not fit");
#ifdef KASSAY_AVX512
  if (uses_avx512() && b.rows > 0) return multiply_with_avx512(a, b, mode, result);
#endif
  if (mode == Product::Assign) as_eigen(result).setZero();
  as_eigen(result).noalias() += as_eigen(a) * as_eigen(b);
}

template void multiply(MatrixView<const float>, MatrixView<const float>, Product, MatrixView<float>);
template void multiply(MatrixView<const double>, MatrixView<const double>, Product, MatrixView<double>);

}  // namespace kassay
