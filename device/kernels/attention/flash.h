// Flash attention for a block of rows that read one head of one sequence's cache. For each tile of keys:
//
//   s = scale · q·Kᵀ     top' = max(top, s)     p = exp(s - top')     f = exp(top - top')
//   sum = f·sum + Σ p    out = f·out + p·V
//
// and at the end out is divided by sum. Operands pass through shared memory, 128 columns at a time. For q·Kᵀ
// each of the four waves has 16 of the keys, and for p·V a quarter of the columns.
#pragma once

#include "kassay/device/kernels/attention/layout.h"

namespace kassay::kernels::attention {

inline constexpr int kWaves = 4, kThreads = kWaves * kWaveSize;
inline constexpr int kKeys = kWaves * kTile, kChunk = 128;

// c[r] += A·B, where A is the r-th tile down from `a`. B is at `b`, or its transpose is.
template <bool kTransposed, class T, int kRowTiles>
__device__ __forceinline__ void add_products(Accumulator (&c)[kRowTiles], const T* a, int a_stride,
                                             const T* b, int b_stride) {
  if constexpr (std::is_same_v<T, float>) {
    // Matrix units would cut f32 to 10 bits.
    static_assert(kRowTiles == 1);
#pragma unroll 1
    for (int k = 0; k < kTile; ++k) {
#pragma unroll
      for (int i = 0; i < kFragmentSize; ++i) {
        const int m = Accumulator::row(i), n = Accumulator::column(i);
        c[0].x[i] =
            fmaf(a[m * a_stride + k], b[kTransposed ? n * b_stride + k : k * b_stride + n], c[0].x[i]);
      }
    }
  } else {
    const FragmentB<T> right = kTransposed ? load_b_transposed(b, b_stride) : load_b(b, b_stride);
#pragma unroll
    for (int r = 0; r < kRowTiles; ++r) mma(c[r], load_a(a + r * kTile * a_stride, a_stride), right);
  }
}

// Every fp8 value is exact in each T.
__device__ __forceinline__ float decode_fp8(kassay_dtype dtype, std::uint8_t code) {
  if (dtype == KASSAY_E4M3FN) return to_float(E4m3fn{code});
  if (dtype == KASSAY_E4M3FNUZ) return to_float(E4m3fnuz{code});
  return dtype == KASSAY_E5M2 ? to_float(E5m2{code}) : to_float(E5m2fnuz{code});
}

// The accumulators hold kRowTiles tiles of 16 rows. The fewer those are, the wider V may be.
template <class T, int kRowTiles>
class FlashBlock {
 public:
  static constexpr int kRows = kRowTiles * kTile, kSteps = 8 / kRowTiles,
                       kMostValues = kSteps * kWaves * kTile;

  // The padding of rows avoids bank conflicts.
  static constexpr int kStride = kChunk + 8, kWeightStride = kKeys + 8;
  struct alignas(16) Shared {
    T q[kRows][kStride];
    T kv[kKeys][kStride];
    T weights[kRows][kWeightStride];
    float scores[kRows][kKeys + 1];
    float row_factor[kRows];
    std::int64_t row_offsets[kRows];  // in q, and at the end in out
    std::int64_t k_offsets[kKeys], v_offsets[kKeys];
  };

  __device__ __forceinline__ explicit FlashBlock(const Attention& a)
      : a_(a), shared_(*dynamic_shared<Shared>()) {
    const auto first_of = [&](int b) { return first_block(b, a.batch.first_token(b), a.group, kRows); };
    const std::int64_t block = blockIdx.x / unsigned(a.kv_heads);
    for (int end = a.batch.sequences; end - b_ > 1;) {
      const int middle = b_ + (end - b_) / 2;
      if (first_of(middle) <= block) {
        b_ = middle;
      } else {
        end = middle;
      }
    }
    kv_head_ = int(blockIdx.x % unsigned(a.kv_heads));
    tokens_ = int(a.batch.first_token(b_ + 1) - a.batch.first_token(b_));
    keys_ = a.batch.key_count(b_);
    first_row_ = int(block - first_of(b_)) * kRows;
    rows_ = lesser(tokens_ * a.group - first_row_, kRows);
  }

  __device__ __forceinline__ void run() {
    if (rows_ <= 0) return;
    const int begin = first_visible(0), end = end_of_visible(rows_ - 1);
    if (leads_row()) shared_.row_offsets[softmax_row()] = offset_in(a_.q, softmax_row());
    for (int first = begin; first < end; first += kKeys) {
      find_keys(first, end);
      score(first == begin);
      weigh(first);
      add_values();
    }
    finish();
  }

 private:
  static constexpr kassay_dtype kDtype = dtype_of<T>();
  // For the softmax, neighbouring threads share a row.
  static constexpr int kRowLanes = kThreads / kRows;
  __device__ static int softmax_row() { return int(threadIdx.x) / kRowLanes; }
  __device__ static bool leads_row() { return threadIdx.x % kRowLanes == 0; }
  // The first of this wave's columns of V in a step.
  __device__ static int column_of(int step) { return (step * kWaves + wave_id()) * kTile; }

  __device__ int token_of(int row) const { return (first_row_ + row) / a_.group; }
  __device__ int head_of(int row) const { return kv_head_ * a_.group + (first_row_ + row) % a_.group; }
  __device__ int position_of(int row) const { return keys_ - tokens_ + token_of(row); }
  __device__ int first_visible(int row) const {
    return a_.window > 0 ? greater(position_of(row) - a_.window + 1, 0) : 0;
  }
  __device__ int end_of_visible(int row) const { return a_.causal ? position_of(row) + 1 : keys_; }

  __device__ __forceinline__ std::int64_t offset_in(const Rows& rows, int row) const {
    if (row >= rows_) return kAbsent;
    const std::int64_t before = a_.batch.first_tokens.data != nullptr ? a_.batch.first_token(b_) : 0;
    return b_ * rows.sequence_stride + (before + token_of(row)) * rows.token_stride +
           head_of(row) * rows.head_stride;
  }

  __device__ __forceinline__ void find_keys(int first, int end) {
    if (const int i = int(threadIdx.x); i < kKeys) {
      int page = 0, slot = 0;
      const bool present = first + i < end && a_.batch.find_key(b_, first + i, page, slot);
      const auto offset = [&](const Cache& cache) {
        return present ? page * cache.page_stride + slot * cache.slot_stride + kv_head_ * cache.head_stride
                       : kAbsent;
      };
      shared_.k_offsets[i] = offset(a_.k);
      shared_.v_offsets[i] = offset(a_.v);
    }
    __syncthreads();
  }

  // A chunk of each row, padded with zeros to whole tiles. An absent row is all zeros: 0 · NaN would leak.
  __device__ __forceinline__ static void stage(T (*to)[kStride], int rows, const std::int64_t* offsets,
                                               const void* data, kassay_dtype dtype, int first, int width) {
    constexpr int kPack = 8, kLanes = kChunk / kPack;
    const int place = int(threadIdx.x) % kLanes * kPack, column = first + place;
    if (column >= ceil_div(width, kTile) * kTile) return;
    for (int row = int(threadIdx.x) / kLanes; row < rows; row += kThreads / kLanes) {
      const int count = offsets[row] == kAbsent ? 0 : width - column;
      if (dtype == kDtype || count <= 0) {
        const T* from = static_cast<const T*>(data) + (count > 0 ? offsets[row] + column : 0);
        store_pack(&to[row][place], load_pack<kPack>(from, count));
        continue;
      }
      const std::uint8_t* codes = static_cast<const std::uint8_t*>(data) + offsets[row] + column;
#pragma unroll 1
      for (int i = 0; i < kPack; ++i)
        to[row][place + i] = from_float<T>(i < count ? decode_fp8(dtype, codes[i]) : 0.0F);
    }
  }

  // q·Kᵀ, into shared memory. A q of one chunk stays there from the first tile on.
  __device__ __forceinline__ void score(bool is_first_tile) {
    const int depth = a_.k.width;
    Accumulator s[kRowTiles] = {};
    for (int first = 0; first < depth; first += kChunk) {
      if (first > 0) __syncthreads();
      if (is_first_tile || depth > kChunk)
        stage(shared_.q, kRows, shared_.row_offsets, a_.q.data, kDtype, first, depth);
      stage(shared_.kv, kKeys, shared_.k_offsets, a_.k.data, a_.k.dtype, first, depth);
      __syncthreads();
      for (int column = 0; column < lesser(depth - first, kChunk); column += kTile)
        add_products<true>(s, &shared_.q[0][column], kStride, &shared_.kv[wave_id() * kTile][column],
                           kStride);
    }
#pragma unroll
    for (int r = 0; r < kRowTiles; ++r) {
#pragma unroll
      for (int i = 0; i < kFragmentSize; ++i)
        shared_.scores[r * kTile + Accumulator::row(i)][wave_id() * kTile + Accumulator::column(i)] =
            s[r].x[i];
    }
    __syncthreads();
  }

  // Weights relative to the row's maximum so far, and the factor that brings earlier sums to that maximum.
  __device__ __forceinline__ void weigh(int first) {
    const int row = softmax_row(), lane = int(threadIdx.x) % kRowLanes;
    const int begin = first_visible(row) - first, end = end_of_visible(row) - first;
    const float scale = a_.scale * a_.k.scale(kv_head_) * kLog2E;
    const float to_argument = a_.cap > 0 ? 2 * scale / a_.cap : 0.0F;
    float* scores = shared_.scores[row];
    float top = top_;
    for (int key = lane; key < kKeys; key += kRowLanes) {
      // tanh(x) = 1 - 2/(1 + exp 2x), which is right where exp overflows too.
      const float s = a_.cap > 0
                          ? a_.cap * kLog2E * (1 - 2 * fast_rcp(1 + fast_exp2(scores[key] * to_argument)))
                          : scores[key] * scale;
      scores[key] = key >= begin && key < end && shared_.k_offsets[key] != kAbsent ? s : -INFINITY;
      top = fmaxf(top, scores[key]);
    }
    top = wave_max(top, kRowLanes);
    const float base = top == -INFINITY ? 0.0F : top, factor = fast_exp2(top_ - base);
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
    for (int r = 0; r < kRowTiles; ++r) {
#pragma unroll
      for (int i = 0; i < kFragmentSize; ++i) {
        const float factor = shared_.row_factor[r * kTile + Accumulator::row(i)];
#pragma unroll
        for (int step = 0; step < kSteps; ++step) out_[step][r].x[i] *= factor;
      }
    }
  }

  // This wave's columns of p·V.
  __device__ __forceinline__ void add_values() {
    for (int first = 0; first < a_.v.width; first += kChunk) {
      stage(shared_.kv, kKeys, shared_.v_offsets, a_.v.data, a_.v.dtype, first, a_.v.width);
      __syncthreads();
      if (first == 0) scale_rows();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int column = column_of(step) - first;
        if (column < 0 || column >= lesser(a_.v.width - first, kChunk)) continue;
#pragma unroll 1
        for (int key = 0; key < kKeys; key += kTile)
          add_products<false>(out_[step], &shared_.weights[0][key], kWeightStride, &shared_.kv[key][column],
                              kStride);
      }
      __syncthreads();
    }
  }

  // The sink joins the sum as one more score.
  __device__ __forceinline__ void finish() {
    const float of_keys = wave_sum(sum_, kRowLanes);
    if (const int row = softmax_row(); leads_row()) {
      const bool has_sink = a_.sinks.data != nullptr && row < rows_;
      const float sink =
          has_sink ? kLog2E * load_float(a_.sink_dtype, a_.sinks.data, a_.sinks.offset(head_of(row)))
                   : -INFINITY;
      const float top = fmaxf(top_, sink), base = top == -INFINITY ? 0.0F : top;
      const float factor = fast_exp2(top_ - base), sum = of_keys * factor + fast_exp2(sink - base);
      shared_.row_factor[row] = sum == 0 ? 0.0F : factor / sum;
      shared_.row_offsets[row] = offset_in(a_.out, row);
      if (a_.lse.data != nullptr && row < rows_)
        static_cast<float*>(a_.lse.data)[offset_in(a_.lse, row)] =
            sum == 0 ? a_.empty_lse : (top + log2f(sum)) * a_.per_log2;
    }
    __syncthreads();
    scale_rows();
    const float v_scale = a_.v.scale(kv_head_);
#pragma unroll
    for (int r = 0; r < kRowTiles; ++r) {
#pragma unroll
      for (int i = 0; i < kFragmentSize; ++i) {
        const std::int64_t offset = shared_.row_offsets[r * kTile + Accumulator::row(i)];
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
          const int column = column_of(step) + Accumulator::column(i);
          if (offset != kAbsent && column < a_.v.width)
            static_cast<T*>(a_.out.data)[offset + column] = from_float<T>(out_[step][r].x[i] * v_scale);
        }
      }
    }
  }

  const Attention& a_;
  Shared& shared_;
  int b_ = 0, kv_head_ = 0;
  int tokens_ = 0, keys_ = 0;     // of the sequence
  int first_row_ = 0, rows_ = 0;  // among its tokens · group
  Accumulator out_[kSteps][kRowTiles] = {};

  // Of softmax_row(). Scores are in base 2, and the sum is over this thread's keys.
  float top_ = -INFINITY, sum_ = 0;
};

}  // namespace kassay::kernels::attention
