// A row of any length and alignment that a team of threads passes over several times. Its start stays in
// registers, and only what does not fit is read again.
#pragma once

#include "kassay/device/kernels/norm/launch.h"

namespace kassay::kernels::norm {

// load(column, count) reads kPackSize<T> columns, of which `count` are left, perhaps none. convert() makes a
// Held of that. They are apart so that all loads fly at once.
template <class T, class Held, class Load, class Convert>
class HeldRow {
 public:
  __device__ __forceinline__ HeldRow(Team team, int width, Load load, Convert convert)
      : begin_(team.member * kPackSize<T>),
        step_(team.size * kPackSize<T>),
        width_(team.has_row ? width : 0),
        load_(load),
        convert_(convert) {
    decltype(load(0, 0)) loaded[kPacksPerThread];
#pragma unroll
    for (int k = 0; k < kPacksPerThread; ++k) {
      const int at = lesser(begin_ + k * step_, width_);
      loaded[k] = load(at, width_ - at);
    }
#pragma unroll
    for (int k = 0; k < kPacksPerThread; ++k) held_[k] = convert(loaded[k]);
  }

  // visit(column, count, held) for each of this thread's packs.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int k = 0; k < kPacksPerThread; ++k) {
      const int at = begin_ + k * step_;
      if (at < width_) visit(at, width_ - at, held_[k]);
    }
#pragma unroll 1
    for (int at = begin_ + kPacksPerThread * step_; at < width_; at += step_)
      visit(at, width_ - at, convert_(load_(at, width_ - at)));
  }

 private:
  int begin_, step_, width_;
  Load load_;
  Convert convert_;
  Held held_[kPacksPerThread];
};

// `absent` in each column if there is no such vector.
template <int N>
__device__ __forceinline__ Pack<float, N> columns_or(float absent, Columns vector, int first, int count) {
  if (vector.data != nullptr) return load_floats<N>(vector.dtype, vector.data, first, count);
  Pack<float, N> same;
#pragma unroll
  for (float& x : same.x) x = absent;
  return same;
}

}  // namespace kassay::kernels::norm
