// One step along k of a block's rows of a and b, and how it gets to shared memory.
#pragma once

#include "kassay/device/kernels/gemm/operands.h"

namespace kassay::kernels::gemm {

// A block is a grid of waves, and each wave holds a grid of tiles of y.
template <int kWavesDown, int kWavesAcross, int kTilesDown, int kTilesAcross, int kDepth>
struct Tiling {
  static constexpr int kDown = kTilesDown, kAcross = kTilesAcross;
  static constexpr int kRows = kWavesDown * kDown * kTile, kColumns = kWavesAcross * kAcross * kTile;
  static constexpr int kThreads = kWavesDown * kWavesAcross * kWaveSize;
  static constexpr int kStep = kAmd ? kDepth / 2 : kDepth;  // gfx942 has less shared memory.
  static constexpr int kParts = kStep / kTile;              // A part is the depth of one instruction.
  static constexpr int kPitch = kStep + 8;                  // keeps the rows of a tile in different banks

  // Of this wave, in the block.
  __device__ static int top() { return wave_id() / kWavesAcross * kDown * kTile; }
  __device__ static int left() { return wave_id() % kWavesAcross * kAcross * kTile; }
};

// The rows of one operand that a block needs.
struct Rows {
  Index expert, first;
  int count;
};

// Replaces 16 bytes of codes by their values. Every code is exact in bf16.
template <class Code>
__device__ __forceinline__ void widen_run(Bf16* run) {
  constexpr bool kPairs = std::is_same_v<Code, E2m1Pair>;
  const auto codes = load_pack<16>(reinterpret_cast<const Code*>(run));
#pragma unroll
  for (int first = 0; first < (kPairs ? 32 : 16); first += 8) {
    Pack<std::uint32_t, 4> words;
#pragma unroll
    for (int i = first; i < first + 8; i += 2) {
      Pair<float> pair;
      if constexpr (kPairs) {
        pair = to_floats(codes.x[i / 2]);
      } else {
        pair = {to_float(codes.x[i]), to_float(codes.x[i + 1])};
      }
      words.x[i % 8 / 2] =
          bit_cast<std::uint32_t>(pair.first) >> 16 | (bit_cast<std::uint32_t>(pair.second) & 0xFFFF0000);
    }
    store_pack(reinterpret_cast<std::uint32_t*>(run + first), words);
  }
}

// The rows of a come first, and those of b from Shape::kRows on. Rows that do not exist may hold anything,
// which reaches only results that are not stored. With kScaled the operands may have scales, and be codes.
template <class T, class Shape, bool kScaled>
struct alignas(16) Stage {
  static constexpr int kLines = Shape::kRows + Shape::kColumns;

  T values[kLines * Shape::kPitch];
  float scales[kScaled ? Shape::kParts : 1][kLines];  // of the parts that end a block of scales

  __device__ T* at(int line, int column) { return values + (line * Shape::kPitch + column); }
};

// Brings the steps of one operand in order, to the kCount lines of a stage from kTop on. A thread copies one
// run of 16 bytes in every few rows.
template <class T, class Shape, bool kScaled, int kTop, int kCount>
class Feeder {
  static_assert(kCount * Shape::kStep % (kPackSize<T> * Shape::kThreads) == 0);

 public:
  __device__ Feeder(const Problem& p, const Matrices& x, const Scales& scales, Rows rows)
      : p_(p),
        x_(x),
        scales_(scales),
        rows_(rows),
        row_(threadIdx.x * run() / Shape::kStep),
        column_(threadIdx.x * run() % Shape::kStep),
        from_(x.as<char>() + bytes(x.offset(rows.expert, rows.first + row_, 0) + column_)),
        stride_(bytes(rows_apart() * x.row_stride)) {}

  // Starts to bring the step that begins at column `first`, with zeros past k.
  __device__ __forceinline__ void fetch(Stage<T, Shape, kScaled>& stage, Index first) {
    p_.in_runs ? copy_runs(stage, first) : copy_elements(stage, first);
    if constexpr (kScaled) {
#pragma unroll 1
      for (int i = (threadIdx.x + kTop) % Shape::kThreads; i < Shape::kParts * kCount; i += Shape::kThreads) {
        const int part = i / kCount, row = i % kCount;
        if (row < rows_.count && p_.ends_block(first + part * kTile))
          stage.scales[part][kTop + row] = scales_.of(rows_.expert, rows_.first + row, first + part * kTile);
      }
    }
  }

  // Codes arrive at the start of the place that their values will fill. Each thread widens the runs that it
  // copied, so it need wait only for its own copies.
  __device__ __forceinline__ void widen(Stage<T, Shape, kScaled>& stage) const {
    if (!p_.in_runs || !x_.holds_codes()) return;
#pragma unroll 1
    for (int row = row_; row < rows_.count; row += rows_apart())
      with_code_type(x_.dtype, [&]<class Code>(Code) { widen_run<Code>(stage.at(kTop + row, column_)); });
  }

 private:
  __device__ int run() const { return kScaled ? p_.run : kPackSize<T>; }
  __device__ int rows_apart() const { return Shape::kThreads * run() / Shape::kStep; }
  __device__ Index bytes(Index elements) const { return elements * (kScaled ? p_.bits : 16) >> 3; }

  __device__ __forceinline__ void copy_runs(Stage<T, Shape, kScaled>& stage, Index first) {
    T* to = stage.at(kTop + row_, column_);
    const char* from = from_;
    const int rows = first + column_ < p_.k ? rows_.count - row_ : 0;
#pragma unroll
    for (int i = 0; i < kCount * Shape::kStep / kPackSize<T> / Shape::kThreads; ++i, from += stride_) {
      const int row = i * rows_apart();
      // Runs of codes are longer, so that there are fewer.
      if (!kScaled || row < kCount - row_) copy_async(to + row * Shape::kPitch, from, row < rows);
    }
    from_ += bytes(Shape::kStep);
  }

  __device__ __forceinline__ void copy_elements(Stage<T, Shape, kScaled>& stage, Index first) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < rows_.count * Shape::kStep; i += Shape::kThreads) {
      const int row = i / Shape::kStep, column = i % Shape::kStep;
      const Index at = x_.offset(rows_.expert, rows_.first + row, first + column);
      T& value = *stage.at(kTop + row, column);
      if constexpr (kScaled) {
        value = from_float<T>(first + column < p_.k ? x_.load(at) : 0);
      } else {
        value = first + column < p_.k ? x_.as<T>()[at] : T{};
      }
    }
  }

  const Problem& p_;
  const Matrices& x_;
  const Scales& scales_;
  Rows rows_;
  int row_, column_;  // of this thread's first run
  const char* from_;
  Index stride_;
};

}  // namespace kassay::kernels::gemm
