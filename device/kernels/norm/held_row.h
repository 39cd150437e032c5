// A row that a team of threads passes over several times: in registers where it fits, and else in memory.
#pragma once

#include "kassay/device/kernels/norm/launch.h"

namespace kassay::kernels::norm {

// For a row that fits_registers().
template <class T, class Held>
class HeldRow {
 public:
  template <class Load, class Convert>
  __device__ __forceinline__ HeldRow(Team team, int width, Load load, Convert convert)
      : begin_(team.member * kPackSize<T>), step_(team.size * kPackSize<T>), end_(team.has_row ? width : 0) {
    // A pack past the end loads the last one again and is ignored: without branches all loads fly at once.
    decltype(load(0, Whole{})) loaded[kPacksPerThread];
#pragma unroll
    for (int k = 0; k < kPacksPerThread; ++k)
      loaded[k] = load(lesser(begin_ + k * step_, width - kPackSize<T>), Whole{});
#pragma unroll
    for (int k = 0; k < kPacksPerThread; ++k) held_[k] = convert(loaded[k]);
  }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int k = 0; k < kPacksPerThread; ++k) {
      const int at = begin_ + k * step_;
      if (at < end_) visit(at, Whole{}, held_[k]);
    }
  }

 private:
  int begin_, step_, end_;
  Held held_[kPacksPerThread];
};

// For any length and alignment.
template <class T, class Load, class Convert>
struct RereadRow {
  Team team;
  int width;
  Load load;
  Convert convert;

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll 1
    for (int at = team.has_row ? team.member * kPackSize<T> : width; at < width;
         at += team.size * kPackSize<T>)
      visit(at, width - at, convert(load(at, width - at)));
  }
};

// load(column, count) reads kPackSize<T> columns, of which `count` are left. The row's for_each(visit) calls
// visit(column, count, convert(what was read)) for each of this thread's packs.
template <class T, bool kHeld, class Load, class Convert>
__device__ __forceinline__ auto row_of(Team team, int width, Load load, Convert convert) {
  if constexpr (kHeld) {
    return HeldRow<T, decltype(convert(load(0, Whole{})))>(team, width, load, convert);
  } else {
    return RereadRow<T, Load, Convert>{team, width, load, convert};
  }
}

// `absent` in each column if there is no such vector.
template <int N, class Count>
__device__ __forceinline__ Pack<float, N> columns_or(float absent, Columns vector, int first, Count count) {
  if (vector.data != nullptr) return load_floats<N>(vector.dtype, vector.data, first, count);
  Pack<float, N> same;
#pragma unroll
  for (float& x : same.x) x = absent;
  return same;
}

}  // namespace kassay::kernels::norm
