// One step along k of a block's rows of a and b, and how it gets to shared memory.
#pragma once

#include "kassay/device/kernels/gemm/operands.h"

namespace kassay::kernels::gemm {

// A block is a grid of waves, and each wave holds a grid of tiles of y.
template <int kWavesDown, int kWavesAcross, int kTilesDown, int kTilesAcross, int kDepthInBytes>
struct Tiling {
  static constexpr int kDown = kTilesDown, kAcross = kTilesAcross;
  static constexpr int kRows = kWavesDown * kDown * kTile, kColumns = kWavesAcross * kAcross * kTile;
  static constexpr int kThreads = kWavesDown * kWavesAcross * kWaveSize;
  static constexpr int kLines = kRows + kColumns;
  static constexpr int kLineBytes =
      kAmd ? kDepthInBytes / 2 : kDepthInBytes;  // gfx942 has less shared memory.

  // Of this wave, in the block.
  __device__ static int top() { return wave_id() / kWavesAcross * kDown * kTile; }
  __device__ static int left() { return wave_id() % kWavesAcross * kAcross * kTile; }
};

// The rows of one operand that a block needs.
struct Rows {
  Index expert, first;
  int count;
};

// The rows of a come first, and those of b from Shape::kRows on. Rows that do not exist may hold anything,
// which reaches only results that are not stored. T is std::uint8_t for codes; e2m1 fills half of each line.
template <class T, class Shape>
struct alignas(16) Stage {
  static constexpr int kStep = Shape::kLineBytes / sizeof(T);
  static constexpr int kParts = kStep / kTile;         // A part is the depth of one instruction.
  static constexpr int kPitch = kStep + kPackSize<T>;  // keeps the rows of a tile in different banks

  T values[Shape::kLines * kPitch];

  __device__ T* at(int line, int column) { return values + (line * kPitch + column); }
};

// Brings the steps of one operand in order, to the kCount lines of a stage from kTop on. A thread copies one
// run of 16 bytes in every few rows.
template <class T, class Shape, int kTop, int kCount>
class Feeder {
  using Target = Stage<T, Shape>;
  static constexpr int kRunsInLine = Shape::kLineBytes / 16, kRowsApart = Shape::kThreads / kRunsInLine;
  static_assert(kCount % kRowsApart == 0);

 public:
  __device__ Feeder(const Problem& p, const Matrices& x, Rows rows)
      : p_(p),
        x_(x),
        rows_(rows),
        row_(threadIdx.x / kRunsInLine),
        column_(threadIdx.x % kRunsInLine * kPackSize<T>),
        from_(x.as<T>() + stored(x.offset(rows.expert, rows.first + row_, 0)) + column_),
        stride_(stored(kRowsApart * x.row_stride)) {}

  // Starts to bring the step that begins at column `first`, with zeros past k.
  __device__ __forceinline__ void fetch(Target& stage, Index first) {
    p_.in_runs ? copy_runs(stage, first) : copy_elements(stage, first);
  }

  // A line of scales for each of `count` columns, from `first` on and `apart` apart.
  __device__ __forceinline__ void fetch_scales(const Scales& scales, float (*to)[Shape::kLines], Index first,
                                               int apart, int count) const {
#pragma unroll 1
    for (int i = (threadIdx.x + kTop) % Shape::kThreads; i < count * kCount; i += Shape::kThreads) {
      const int line = i / kCount, row = i % kCount;
      const Index column = first + line * apart;
      to[line][kTop + row] =
          row < rows_.count && column < p_.k ? scales.of(rows_.expert, rows_.first + row, column) : 0;
    }
  }

 private:
  // How many of T hold these elements.
  __device__ Index stored(Index elements) const {
    return sizeof(T) == 1 && x_.dtype == KASSAY_E2M1 ? elements >> 1 : elements;
  }

  __device__ __forceinline__ void copy_runs(Target& stage, Index first) {
    if (column_ >= stored(Target::kStep)) return;
    T* to = stage.at(kTop + row_, column_);
    const T* from = from_;
    const int rows = stored(first) + column_ < stored(p_.k) ? rows_.count - row_ : 0;
#pragma unroll
    for (int row = 0; row < kCount; row += kRowsApart, from += stride_) {
      // In decoding, most rows of a do not exist.
      if (Shape::kDown == 1 && kTop == 0 && row >= rows_.count) break;
      copy_async(to + row * Target::kPitch, from, row < rows);
    }
    from_ += stored(Target::kStep);
  }

  __device__ __forceinline__ void copy_elements(Target& stage, Index first) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < rows_.count * Target::kStep; i += Shape::kThreads) {
      const int row = i / Target::kStep, column = i % Target::kStep;
      const Index at = stored(x_.offset(rows_.expert, rows_.first + row, first)) + column * x_.column_stride;
      *stage.at(kTop + row, column) = stored(first) + column < stored(p_.k) ? x_.as<T>()[at] : T{};
    }
  }

  const Problem& p_;
  const Matrices& x_;
  Rows rows_;
  int row_, column_;  // of this thread's first run
  const T* from_;
  Index stride_;
};

}  // namespace kassay::kernels::gemm
