// A matrix product of 128 rows and 64 columns for a block of four waves, which takes its operands in slabs
// that are 64 deep. A wave has 16 rows of each half, so that all waves share the work on a triangle.
#pragma once

#include "kassay/device/kernels/ssm/tiles.h"

namespace kassay::kernels::ssm {

inline constexpr int kHalves = 2, kHeight = kHalves * kTokens, kDepth = 64;
inline constexpr int kColumnTiles = kColumns / kTile;

template <class T>
struct alignas(16) Slab {
  T left[kHeight * kNarrow];
  T right[kDepth * kNarrow];  // either way round
};

using SlabSums = Sums[kHalves][kColumnTiles];

__device__ __forceinline__ int first_row(int half) { return half * kTokens + wave_id() * kTile; }

// Part of a matrix in global memory.
template <class T>
struct Window {
  T* data;
  Index stride;
  int height, width;
};

// Leaves out the rows of `left` before `top`, which is 0 or 64.
template <class T>
__device__ __forceinline__ void fetch_slab(Slab<T>& slab, const Window<const T>& left, int top,
                                           const Window<const T>& right) {
#pragma unroll 1
  for (int row = top; row < left.height; row += kTokens) {
    fetch<kDepth>(slab.left + row * kNarrow, left.data + row * left.stride, left.stride,
                  part(left.height, row, kTokens), left.width);
  }
  if (right.height > 0) fetch<kColumns>(slab.right, right.data, right.stride, right.height, right.width);
}

template <class T>
__device__ __forceinline__ FragmentA<T> load_left(const Slab<T>& slab, int half, int k) {
  return load_a(slab.left + first_row(half) * kNarrow + k * kTile, kNarrow);
}

// How much of a slab exists. `diagonal` is the row at which its first column meets the diagonal.
struct SlabFill {
  int height, depth, width;
  int diagonal = -kDepth;
};

// sums += left·right, where left(half, k) gives this wave's tiles. Those above the diagonal are left out.
template <class T, class Left>
__device__ __forceinline__ void add_slab(SlabSums& sums, const Slab<T>& slab, bool transposed, SlabFill fill,
                                         Left left) {
  const auto add_step = [&](int k, int height, int width) {
    if (first_row(kHalves - 1) < fill.diagonal + k * kTile || first_row(0) >= height) return;
    FragmentB<T> right[kColumnTiles]{};
    if (transposed) {
#pragma unroll
      for (int c = 0; c < kColumnTiles; ++c) {
        if (c * kTile < width) right[c] = load_b_transposed(slab.right + (c * kNarrow + k) * kTile, kNarrow);
      }
    } else {
#pragma unroll
      for (int c = 0; c < kColumnTiles; ++c) {
        if (c * kTile < width) right[c] = load_b(slab.right + (k * kNarrow + c) * kTile, kNarrow);
      }
    }
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      if (first_row(half) < fill.diagonal + k * kTile || first_row(half) >= height) continue;
      const FragmentA<T> tile = left(half, k);
#pragma unroll
      for (int c = 0; c < kColumnTiles; ++c) {
        if (c * kTile < width) multiply_add(sums[half][c], tile, right[c]);
      }
    }
  };
  // As in with_fill, but for a height that every row is known to lie below.
  if (!kAmd && fill.height == kHeight && fill.depth == kDepth && fill.width == kColumns) {
#pragma unroll
    for (int k = 0; k < kDepth / kTile; ++k) add_step(k, INT32_MAX, kColumns);
  } else {
#pragma unroll 1
    for (int k = 0; k * kTile < fill.depth; ++k) add_step(k, fill.height, fill.width);
  }
}

// Rounds a wave's 16 rows of sums, and stores them as whole packs by way of its own rows of shared memory.
template <class T>
__device__ __forceinline__ void store_rows(const Window<T>& to, const Sums (&sums)[kColumnTiles], T* staged) {
  sync_wave();
#pragma unroll
  for (int c = 0; c < kColumnTiles; ++c) {
#pragma unroll
    for (int e = 0; e < kFragmentSize; e += 2) {
      store_pack(staged + Sums::row(e) * kNarrow + c * kTile + Sums::column(e),
                 from_float<T>(Pack<float, 2>{{sums[c].x[e], sums[c].x[e + 1]}}));
    }
  }
  sync_wave();
  constexpr int kPacks = kColumns / kPack;
  const int top = lane_id() / kPacks, column = lane_id() % kPacks * kPack;
  T* global = to.data + top * to.stride + column;
  if (to.height >= kTile && to.width == kColumns && to.stride % kPack == 0 && is_aligned(to.data, 16)) {
#pragma unroll
    for (int row = 0; row < kTile; row += kWaveSize / kPacks)
      store_pack(global + row * to.stride, load_pack<kPack>(staged + (top + row) * kNarrow + column));
    return;
  }
#pragma unroll 1
  for (int row = 0; top + row < lesser(to.height, kTile); row += kWaveSize / kPacks) {
    store_pack(global + row * to.stride, load_pack<kPack>(staged + (top + row) * kNarrow + column),
               to.width - column);
  }
}

}  // namespace kassay::kernels::ssm
