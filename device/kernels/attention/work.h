// Which rows and keys a block has, and where its results go. A row is one head of one token. The rows of a
// block read the same head of one sequence's cache, so the query heads of a group share each key.
#pragma once

#include "kassay/device/kernels/attention/layout.h"

namespace kassay::kernels::attention {

struct KeyRange {
  int begin, end;
};

// In elements, or kAbsent.
struct KeyOffsets {
  std::int64_t k, v;
};

// Blocks are numbered along x, and splits along y.
class Work {
 public:
  __device__ __forceinline__ Work(const Attention& a, int block_rows) : a_(a) {
    const auto first_of = [&](int b) { return first_block(b, a.batch.first_token(b), a.group, block_rows); };
    // Under a causal mask the last rows have the most work, so they start first.
    const std::int64_t block = (gridDim.x - 1 - blockIdx.x) / unsigned(a.kv_heads);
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
    first_row_ = int(block - first_of(b_)) * block_rows;
    rows_ = lesser(tokens_ * a.group - first_row_, block_rows);
  }

  // Not positive in a spare block.
  __device__ int rows() const { return rows_; }

  __device__ __forceinline__ KeyRange visible(int row) const {
    const int position = keys_ - tokens_ + token_of(row);
    return {a_.window > 0 ? greater(position - a_.window + 1, 0) : 0, a_.causal ? position + 1 : keys_};
  }

  // This split's share, in whole tiles, of the keys that any row sees.
  __device__ __forceinline__ KeyRange keys(int tile) const {
    const int begin = visible(0).begin, end = greater(visible(rows_ - 1).end, begin);
    const int share = ceil_div(end - begin, a_.splits * tile) * tile, first = begin + int(blockIdx.y) * share;
    return {first, lesser(first + share, end)};
  }

  __device__ __forceinline__ KeyOffsets find_key(int key, int end) const {
    int page = 0, slot = 0;
    if (key >= end || !a_.batch.find_key(b_, key, page, slot)) return {kAbsent, kAbsent};
    return {a_.k.offset(page, slot, kv_head_), a_.v.offset(page, slot, kv_head_)};
  }

  __device__ __forceinline__ std::int64_t offset_in(const Rows& rows, int row) const {
    if (row >= rows_) return kAbsent;
    const std::int64_t before = a_.batch.first_tokens.data != nullptr ? a_.batch.first_token(b_) : 0;
    return b_ * rows.sequence_stride + (before + token_of(row)) * rows.token_stride +
           head_of(row) * rows.head_stride;
  }

  // From q·k to a score in base 2.
  __device__ __forceinline__ float scale() const { return a_.scale * a_.k.scale(kv_head_) * kLog2E; }

  // tanh(x) = 1 - 2/(1 + exp 2x), which is right where exp overflows too.
  __device__ __forceinline__ float capped(float product, float scale) const {
    return a_.cap * kLog2E * (1 - 2 * fast_rcp(1 + fast_exp2(product * (2 * scale / a_.cap))));
  }

  // Takes a whole row's largest score and the sum of its weights, which the sink joins as one more. Gives
  // the factor for its outputs. One thread `leads` the row, and stores its LSE.
  __device__ __forceinline__ float normalise(int row, float top, float sum, bool leads) const {
    const float sink = a_.sinks.data != nullptr
                           ? kLog2E * load_float(a_.sink_dtype, a_.sinks.data, a_.sinks.offset(head_of(row)))
                           : -INFINITY;
    const float base = base_of(fmaxf(top, sink));
    const float factor = fast_exp2(top - base), total = sum * factor + fast_exp2(sink - base);
    if (leads && a_.lse.data != nullptr) {
      static_cast<float*>(a_.lse.data)[offset_in(a_.lse, row)] =
          total == 0 ? a_.empty_lse : (base + log2f(total)) * a_.per_log2;
    }
    return total == 0 ? 0.0F : factor / total * a_.v.scale(kv_head_);
  }

  __device__ __forceinline__ float* partial(int row, int split) const {
    return static_cast<float*>(a_.partials.data) + offset_in(a_.partials, row) +
           split * partial_size(a_.v.width);
  }

  // Where a row's outputs go, and their factor. A split leaves normalising to the merge.
  template <class T>
  struct Result {
    T* whole;
    float* part;
    float factor;

    template <int N>
    __device__ __forceinline__ void store(int column, Pack<float, N> values) const {
      if (part != nullptr) return store_pack(part + column, values);
#pragma unroll
      for (float& value : values.x) value *= factor;
      store_pack(whole + column, from_float<T>(values));
    }
  };

  template <class T>
  __device__ __forceinline__ Result<T> finish(int row, float top, float sum, bool leads) const {
    if (a_.splits == 1)
      return {static_cast<T*>(a_.out.data) + offset_in(a_.out, row), nullptr,
              normalise(row, top, sum, leads)};
    float* part = partial(row, int(blockIdx.y));
    if (leads) {
      part[kPartialTop] = top;
      part[kPartialSum] = sum;
    }
    return {nullptr, part + kPartialValues, 1};
  }

 private:
  __device__ int token_of(int row) const { return (first_row_ + row) / a_.group; }
  __device__ int head_of(int row) const { return kv_head_ * a_.group + (first_row_ + row) % a_.group; }

  const Attention& a_;
  int b_ = 0, kv_head_ = 0;
  int tokens_ = 0, keys_ = 0;     // of the sequence
  int first_row_ = 0, rows_ = 0;  // among its tokens · group
};

}  // namespace kassay::kernels::attention
