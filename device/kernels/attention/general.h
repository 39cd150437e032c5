// The steps of flash.h for all that it does not take: f32, wide heads, sparse keys and any alignment. A block
// has 16 rows, and operands pass through shared memory 128 columns at a time. For q·Kᵀ each of the four waves
// has 16 of the keys, and for p·V a quarter of the columns.
#pragma once

#include "kassay/device/kernels/attention/code_table.h"
#include "kassay/device/kernels/attention/work.h"

namespace kassay::kernels::attention {

// c += A·B. B is at `b`, or its transpose is.
template <bool kTransposed, class T>
__device__ __forceinline__ void add_product(Accumulator& c, const T* a, int a_stride, const T* b,
                                            int b_stride) {
  if constexpr (std::is_same_v<T, float>) {
    // Matrix units would cut f32 to 10 bits.
#pragma unroll 1
    for (int k = 0; k < kTile; ++k) {
#pragma unroll
      for (int i = 0; i < kFragmentSize; ++i) {
        const int m = Accumulator::row(i), n = Accumulator::column(i);
        c.x[i] = fmaf(a[m * a_stride + k], b[kTransposed ? n * b_stride + k : k * b_stride + n], c.x[i]);
      }
    }
  } else {
    mma(c, load_a(a, a_stride), kTransposed ? load_b_transposed(b, b_stride) : load_b(b, b_stride));
  }
}

template <class T>
class GeneralBlock {
 public:
  static constexpr int kWaves = 4, kThreads = kWaves * kWaveSize, kRows = kTile, kKeys = kWaves * kTile;
  static constexpr int kChunk = 128, kSteps = 8, kMostValues = kSteps * kWaves * kTile;

  // The padding of rows avoids bank conflicts.
  static constexpr int kStride = kChunk + 8, kWeightStride = kKeys + 8;
  struct alignas(16) Shared {
    T q[kRows][kStride];
    T kv[kKeys][kStride];
    T weights[kRows][kWeightStride];
    float scores[kRows][kKeys + 1];
    float row_factor[kRows];
    Work::Result<T> results[kRows];
    std::int64_t q_offsets[kRows], k_offsets[kKeys], v_offsets[kKeys];
    CodeTable<T> k_codes, v_codes;
  };

  __device__ __forceinline__ GeneralBlock(const Attention& a, const Work& work)
      : a_(a), work_(work), shared_(*dynamic_shared<Shared>()) {}

  __device__ __forceinline__ void run() {
    const KeyRange keys = work_.keys(kKeys);
    if (leads_row()) shared_.q_offsets[softmax_row()] = work_.offset_in(a_.q, softmax_row());
    shared_.k_codes.fill(a_.k.dtype);
    shared_.v_codes.fill(a_.v.dtype);
    for (int first = keys.begin; first < keys.end; first += kKeys) {
      find_keys(first, keys.end);
      score(first == keys.begin);
      weigh(first);
      add_values();
    }
    finish();
  }

 private:
  // For the softmax, neighbouring threads share a row.
  static constexpr int kRowLanes = kThreads / kRows;
  __device__ static int softmax_row() { return int(threadIdx.x) / kRowLanes; }
  __device__ static bool leads_row() { return threadIdx.x % kRowLanes == 0; }
  // The first of this wave's columns of V in a step.
  __device__ static int column_of(int step) { return (step * kWaves + wave_id()) * kTile; }

  __device__ __forceinline__ void find_keys(int first, int end) {
    if (const int i = int(threadIdx.x); i < kKeys) {
      const KeyOffsets offsets = work_.find_key(first + i, end);
      shared_.k_offsets[i] = offsets.k;
      shared_.v_offsets[i] = offsets.v;
    }
    __syncthreads();
  }

  // A chunk of each row, padded with zeros to whole tiles. An absent row is all zeros: 0 · NaN would leak.
  __device__ __forceinline__ static void stage(T (*to)[kStride], int rows, const std::int64_t* offsets,
                                               const Cache& from, const CodeTable<T>& codes, int first) {
    constexpr int kPack = 8, kLanes = kChunk / kPack;
    const int place = int(threadIdx.x) % kLanes * kPack, column = first + place;
    if (column >= ceil_div(from.width, kTile) * kTile) return;
    for (int row = int(threadIdx.x) / kLanes; row < rows; row += kThreads / kLanes) {
      const int count = offsets[row] == kAbsent ? 0 : from.width - column;
      const std::int64_t offset = count > 0 ? offsets[row] + column : 0;
      if (from.dtype == CodeTable<T>::kOwnDtype) {
        store_pack(&to[row][place], load_pack<kPack>(static_cast<const T*>(from.data) + offset, count));
      } else {
        const std::uint8_t* bytes = static_cast<const std::uint8_t*>(from.data) + offset;
        store_pack(&to[row][place], codes.decode(load_pack<kPack>(bytes, count)));
      }
    }
  }

  // q·Kᵀ, into shared memory. A q of one chunk stays there from the first tile on.
  __device__ __forceinline__ void score(bool is_first_tile) {
    const int depth = a_.k.width;
    const Cache q{a_.q.data, CodeTable<T>::kOwnDtype, depth};
    Accumulator s = {};
    for (int first = 0; first < depth; first += kChunk) {
      if (first > 0) __syncthreads();
      if (is_first_tile || depth > kChunk)
        stage(shared_.q, kRows, shared_.q_offsets, q, shared_.k_codes, first);
      stage(shared_.kv, kKeys, shared_.k_offsets, a_.k, shared_.k_codes, first);
      __syncthreads();
      for (int column = 0; column < lesser(depth - first, kChunk); column += kTile)
        add_product<true>(s, &shared_.q[0][column], kStride, &shared_.kv[wave_id() * kTile][column], kStride);
    }
#pragma unroll
    for (int i = 0; i < kFragmentSize; ++i)
      shared_.scores[Accumulator::row(i)][wave_id() * kTile + Accumulator::column(i)] = s.x[i];
    __syncthreads();
  }

  // Weights relative to the row's maximum so far, and the factor that brings earlier sums to that maximum.
  __device__ __forceinline__ void weigh(int first) {
    const int row = softmax_row(), lane = int(threadIdx.x) % kRowLanes;
    const KeyRange visible = work_.visible(row);
    const int begin = visible.begin - first, end = visible.end - first;
    const float scale = work_.scale();
    float* scores = shared_.scores[row];
    float top = top_;
    for (int key = lane; key < kKeys; key += kRowLanes) {
      const float s = a_.cap > 0 ? work_.capped(scores[key], scale) : scores[key] * scale;
      scores[key] = key >= begin && key < end && shared_.k_offsets[key] != kAbsent ? s : -INFINITY;
      top = fmaxf(top, scores[key]);
    }
    top = wave_max(top, kRowLanes);
    const float base = base_of(top), factor = fast_exp2(top_ - base);
    top_ = top;
    sum_ *= factor;
    for (int key = lane; key < kKeys; key += kRowLanes) {
      const float weight = fast_exp2(scores[key] - base);
      sum_ += weight;
      shared_.weights[row][key] = from_float<T>(weight);
    }
    if (lane == 0) shared_.row_factor[row] = factor;
  }

  __device__ __forceinline__ void scale_rows() {
#pragma unroll
    for (int i = 0; i < kFragmentSize; ++i) {
      const float factor = shared_.row_factor[Accumulator::row(i)];
#pragma unroll
      for (Accumulator& out : out_) out.x[i] *= factor;
    }
  }

  // This wave's columns of p·V.
  __device__ __forceinline__ void add_values() {
    for (int first = 0; first < a_.v.width; first += kChunk) {
      stage(shared_.kv, kKeys, shared_.v_offsets, a_.v, shared_.v_codes, first);
      __syncthreads();
      if (first == 0) scale_rows();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int column = column_of(step) - first;
        if (column < 0 || column >= lesser(a_.v.width - first, kChunk)) continue;
#pragma unroll 1
        for (int key = 0; key < kKeys; key += kTile)
          add_product<false>(out_[step], &shared_.weights[0][key], kWeightStride, &shared_.kv[key][column],
                             kStride);
      }
      __syncthreads();
    }
  }

  __device__ __forceinline__ void finish() {
    const float sum = wave_sum(sum_, kRowLanes);
    if (const int row = softmax_row(); leads_row() && row < work_.rows())
      shared_.results[row] = work_.finish<T>(row, top_, sum, true);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kFragmentSize; ++i) {
      if (Accumulator::row(i) >= work_.rows()) continue;
      const Work::Result<T> result = shared_.results[Accumulator::row(i)];
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int column = column_of(step) + Accumulator::column(i);
        if (column < a_.v.width) result.store(column, Pack<float, 1>{{out_[step].x[i]}});
      }
    }
  }

  const Attention& a_;
  const Work& work_;
  Shared& shared_;
  Accumulator out_[kSteps] = {};

  // Of softmax_row(). Scores are in base 2, and the sum is over this thread's keys.
  float top_ = -INFINITY, sum_ = 0;
};

}  // namespace kassay::kernels::attention
