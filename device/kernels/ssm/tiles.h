// The matrix products of the chunked scan, for a block of four waves on 64 tokens, 64 columns of a head and
// 128 rows of its state. Each wave owns 16 columns and holds their part of Sᵀ and of yᵀ in registers.
#pragma once

#include "kassay/device/kernels/ssm/batch.h"

namespace kassay::kernels::ssm {

inline constexpr int kWaves = 4, kThreads = kWaves * kWaveSize;
inline constexpr int kTokens = 64, kColumns = 64, kRows = 128;
inline constexpr int kTokenTiles = kTokens / kTile, kRowTiles = kRows / kTile;
// Row pitches in shared memory, padded against bank conflicts.
inline constexpr int kWide = kRows + 8, kNarrow = kColumns + 8, kSumsPitch = kColumns + 4;
inline constexpr int kPack = 8;

// For each token of a tile: the cumulative decay a, the step d, and exp(a_last - a)·d.
struct alignas(16) Decays {
  float decay[kTokens], step[kTokens], weight[kTokens];
};

// What a tile of tokens adds to the state.
template <class T>
struct Terms {
  T b[kTokens * kWide];
  T x[kTokens * kNarrow];
  Decays decays;
};

template <class T>
struct Tiles : Terms<T> {
  union {
    T c[kTokens * kWide];
    float sums[kTokens * kSumsPitch];
  };
  T mixing[kTokens * kNarrow];  // CB_ij·exp(a_i - a_j)·d_j
};

// An fp32 tile in the layout of an A operand, so that one product can feed the next without leaving
// registers.
using Sums = FragmentA<float>;

template <class T>
__device__ __forceinline__ void multiply_add(Sums& sums, const FragmentA<T>& a, const FragmentB<T>& b) {
  auto c = bit_cast<Accumulator>(sums);
  if constexpr (kAmd) {
    // There the transpose of an accumulator has A's layout, and (a·b)ᵀ = bᵀ·aᵀ.
    mma(c, bit_cast<FragmentA<T>>(b), bit_cast<FragmentB<T>>(a));
  } else {
    mma(c, a, b);
  }
  sums = bit_cast<Sums>(c);
}

template <class T>
__device__ __forceinline__ FragmentA<T> rounded(const Sums& sums) {
  return bit_cast<FragmentA<T>>(from_float<T>(bit_cast<Pack<float, kFragmentSize>>(sums)));
}

template <class T>
__device__ __forceinline__ Sums widened(const FragmentA<T>& tile) {
  return bit_cast<Sums>(to_float(bit_cast<Pack<T, kFragmentSize>>(tile)));
}

// How much of a block's tiles exists.
struct Fill {
  int tokens, rows, columns;

  [[nodiscard]] __device__ bool has_wave() const {
    return columns == kColumns || wave_id() * kTile < columns;
  }
};

// Calls body(fill), with constants for whole tiles: without its tests the compiler overlaps loads and
// products.
// On AMD the second copy of the body would spill.
template <class Body>
__device__ __forceinline__ void with_fill(Fill fill, Body body) {
  if (!kAmd && fill.tokens == kTokens && fill.rows == kRows && fill.columns == kColumns) {
    body(Fill{kTokens, kRows, kColumns});
  } else {
    body(fill);
  }
}

__device__ __forceinline__ int part(Index total, Index first, int most) {
  return static_cast<int>(lesser(total - first, most));
}

// Starts to copy height × width elements, with zeros up to the next whole tile.
template <int kWidth, class T>
__device__ __forceinline__ void fetch(T* tile, const T* from, Index stride, int height, int width) {
  constexpr int kPacks = kWidth / kPack;
  const int column = static_cast<int>(threadIdx.x) % kPacks * kPack;
  const bool aligned = stride % kPack == 0 && is_aligned(from, 16);
  if (aligned && width == kWidth && height == kTokens) {
    const int row = static_cast<int>(threadIdx.x) / kPacks;
#pragma unroll
    for (int first = 0; first < kTokens; first += kThreads / kPacks) {
      copy_async(tile + (row + first) * (kWidth + 8) + column, from + (row + first) * stride + column);
    }
    return;
  }
  if (column >= ceil_div(width, kTile) * kTile) return;
  const bool whole = aligned && column + kPack <= width;
  for (int row = static_cast<int>(threadIdx.x) / kPacks; row < ceil_div(height, kTile) * kTile;
       row += kThreads / kPacks) {
    T* to = tile + row * (kWidth + 8) + column;
    if (whole && row < height) {
      copy_async(to, from + row * stride + column);
    } else {
      store_pack(to, load_pack<kPack>(from + row * stride + column, row < height ? width - column : 0));
    }
  }
}

__device__ __forceinline__ void finish_fetches() {
  commit_copies();
  wait_copies();
  __syncthreads();
}

// scores[j] += C·Bᵀ for this wave's 16 rows of C and the first `tiles` tiles of B.
template <class T>
__device__ __forceinline__ void add_scores(Sums (&scores)[kTokenTiles], const Tiles<T>& tiles, int rows,
                                           int count) {
#pragma unroll
  for (int k = 0; k < kRowTiles; ++k) {
    if (k * kTile >= rows) continue;
    const FragmentA<T> c = load_a(tiles.c + wave_id() * kTile * kWide + k * kTile, kWide);
#pragma unroll
    for (int j = 0; j < kTokenTiles; ++j) {
      if (j < count)
        multiply_add(scores[j], c, load_b_transposed(tiles.b + j * kTile * kWide + k * kTile, kWide));
    }
  }
}

// yᵀ += Sᵀ·Cᵀ for tile k of the state's rows.
template <class T>
__device__ __forceinline__ void add_carried(Sums (&y)[kTokenTiles], const FragmentA<T>& state,
                                            const Tiles<T>& tiles, int k, int tokens) {
#pragma unroll
  for (int i = 0; i < kTokenTiles; ++i) {
    if (i * kTile < tokens)
      multiply_add(y[i], state, load_b_transposed(tiles.c + i * kTile * kWide + k * kTile, kWide));
  }
}

// Column t of yᵀ is multiplied by exp(decay[t]).
__device__ __forceinline__ void decay_carried(Sums (&y)[kTokenTiles], const float* decay) {
#pragma unroll
  for (int i = 0; i < kTokenTiles; ++i) {
#pragma unroll
    for (int e = 0; e < kFragmentSize; ++e) y[i].x[e] *= fast_exp(decay[i * kTile + Sums::column(e)]);
  }
}

template <class T>
__device__ __forceinline__ FragmentA<T> load_x(const Terms<T>& tiles, int j) {
  return load_a_transposed(tiles.x + j * kTile * kNarrow + wave_id() * kTile, kNarrow);
}

// yᵀ += xᵀ·mixingᵀ. The tiles above the diagonal are not read.
template <class T>
__device__ __forceinline__ void add_mixed(Sums (&y)[kTokenTiles], const Tiles<T>& tiles, int tokens) {
#pragma unroll
  for (int j = 0; j < kTokenTiles; ++j) {
    if (j * kTile >= tokens) continue;
    const FragmentA<T> x = load_x(tiles, j);
#pragma unroll
    for (int i = 0; i < kTokenTiles; ++i) {
      if (i * kTile >= tokens || i < j) continue;
      multiply_add(y[i], x, load_b_transposed(tiles.mixing + i * kTile * kNarrow + j * kTile, kNarrow));
    }
  }
}

// Sᵀ += (weight·x)ᵀ·B. The weight goes to x, of which a wave holds an eighth as much as of B.
template <class T>
__device__ __forceinline__ void add_to_state(Sums (&state)[kRowTiles], const Terms<T>& tiles, Fill fill) {
#pragma unroll
  for (int j = 0; j < kTokenTiles; ++j) {
    if (j * kTile >= fill.tokens) continue;
    Sums scaled = widened(load_x(tiles, j));
#pragma unroll
    for (int e = 0; e < kFragmentSize; e += 2) {
      const Pack<float, 2> weight = load_pack<2>(tiles.decays.weight + j * kTile + Sums::column(e));
      scaled.x[e] *= weight.x[0];
      scaled.x[e + 1] *= weight.x[1];
    }
    const FragmentA<T> weighted = rounded<T>(scaled);
#pragma unroll
    for (int k = 0; k < kRowTiles; ++k) {
      if (k * kTile < fill.rows)
        multiply_add(state[k], weighted, load_b(tiles.b + j * kTile * kWide + k * kTile, kWide));
    }
  }
}

// Where a block's part of a state lies. Null data means that there is none.
struct StatePlace {
  void* data;
  Index first, row_stride, column_stride;
  bool is_f32;

  [[nodiscard]] __device__ Index offset(int n, int p) const {
    return first + n * row_stride + p * column_stride;
  }
};

__device__ __forceinline__ StatePlace state_at(const Floats<4>& states, Index index, int head, int n, int p) {
  return {states.data, states.offset(index, head, n, p), states.stride[2], states.stride[3],
          states.dtype == KASSAY_F32};
}

// Calls visit(element, offset) for the elements of Sᵀ that exist.
template <class Visit>
__device__ __forceinline__ void visit_state(Sums (&state)[kRowTiles], const StatePlace& place, Fill fill,
                                            Visit visit) {
  const int first_n = Sums::column(0), first_p = wave_id() * kTile + Sums::row(0);
  Index first = place.offset(first_n, first_p);
#pragma unroll
  for (int k = 0; k < kRowTiles; ++k, first += kTile * place.row_stride) {
    if (k * kTile >= fill.rows) continue;
#pragma unroll
    for (int e = 0; e < kFragmentSize; ++e) {
      // Constants: every lane's elements lie as far from its first as lane 0's do.
      const int n = Sums::column(e, 0), p = Sums::row(e, 0);
      if (k * kTile + n < fill.rows - first_n && p < fill.columns - first_p)
        visit(state[k].x[e], first + n * place.row_stride + p * place.column_stride);
    }
  }
}

// Turns yᵀ round, into `sums`.
__device__ __forceinline__ void stage_transposed(float* sums, const Sums (&y)[kTokenTiles]) {
#pragma unroll
  for (int i = 0; i < kTokenTiles; ++i) {
#pragma unroll
    for (int e = 0; e < kFragmentSize; ++e)
      sums[(i * kTile + Sums::column(e)) * kSumsPitch + wave_id() * kTile + Sums::row(e)] = y[i].x[e];
  }
}

// Shares out the packs of a tile of 64 columns: visit(row, column).
template <class Visit>
__device__ __forceinline__ void for_each_pack(int height, int width, Visit visit) {
  constexpr int kPacks = kColumns / kPack;
  const int column = static_cast<int>(threadIdx.x) % kPacks * kPack;
#pragma unroll
  for (int first = 0; first < kTokens; first += kThreads / kPacks) {
    const int row = first + static_cast<int>(threadIdx.x) / kPacks;
    if (row < height && column < width) visit(row, column);
  }
}

}  // namespace kassay::kernels::ssm
