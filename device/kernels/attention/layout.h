// Where the queries, keys and results of an attention call lie, in one form for every op.
#pragma once

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels::attention {

// For an offset: there is no such row, or no such key.
inline constexpr std::int64_t kAbsent = -1;

// q, out or lse. Packed tokens have no stride between sequences.
struct Rows {
  void* data;  // Null for an lse that is not wanted.
  std::int64_t sequence_stride, token_stride, head_stride;
};

// K or V.
struct Cache {
  const void* data;
  kassay_dtype dtype;  // that of q, or fp8
  int width;
  std::int64_t page_stride, slot_stride, head_stride;
  View<const float, 1> scales;  // none, one, or one for each head

  __device__ __forceinline__ std::int64_t offset(int page, int slot, int head) const {
    return page * page_stride + slot * slot_stride + head * head_stride;
  }

  __device__ __forceinline__ float scale(int head) const {
    return scales.data == nullptr ? 1.0F : *scales.at(scales.shape[0] > 1 ? head : 0);
  }
};

enum class Paging : std::uint8_t {
  kNone,   // Sequence b is page b.
  kTable,  // `entries` has a row of pages for each sequence, and `lengths` counts its keys.
  kLists,  // Its one row has each sequence's pages from `first_entries` on. `lengths` is that of the last.
  kSlots   // It has a row of slots for each sequence, in which -1 is skipped.
};

struct Batch {
  Paging paging;
  int sequences, page_size;
  int tokens, keys;  // of each sequence, where no tensor below gives them
  View<const std::int32_t, 1> first_tokens, first_entries, lengths;
  View<const std::int32_t, 2> entries;

  __device__ __forceinline__ std::int64_t first_token(int b) const {
    return first_tokens.data != nullptr ? *first_tokens.at(b) : std::int64_t{b} * tokens;
  }

  __device__ __forceinline__ int key_count(int b) const {
    if (paging == Paging::kTable) return *lengths.at(b);
    if (paging != Paging::kLists) return keys;
    const int pages = *first_entries.at(b + 1) - *first_entries.at(b);
    return pages == 0 ? 0 : (pages - 1) * page_size + *lengths.at(b);
  }

  // False for a key that is skipped.
  __device__ __forceinline__ bool find_key(int b, int key, int& page, int& slot) const {
    if (paging == Paging::kNone) {
      page = b;
      slot = key;
      return true;
    }
    const int flat = paging == Paging::kSlots ? *entries.at(b, key) : key;
    page = flat / page_size;
    slot = flat % page_size;
    if (paging == Paging::kTable) page = *entries.at(b, page);
    if (paging == Paging::kLists) page = *entries.at(0, *first_entries.at(b) + page);
    return flat >= 0;
  }
};

struct Attention {
  Batch batch;
  Rows q, out, lse;
  Cache k, v;
  int kv_heads, group;  // `group` query heads read each head of the cache
  float scale, cap;
  bool causal;
  int window;
  View<const void, 1> sinks;  // Its data may be null.
  kassay_dtype sink_dtype;
  float per_log2;  // of the LSE: 1 in base 2, and ln 2 in base e
  float empty_lse;
  int splits;     // This many blocks share the keys of a row.
  Rows partials;  // If several do, they leave their results here, one after the other.
};

// A split's result for one row, in f32: its largest score, the sum of its weights, and its sums of values.
inline constexpr int kPartialTop = 0, kPartialSum = 1, kPartialValues = 2;
__host__ __device__ inline int partial_size(int width) { return kPartialValues + ceil_div(width, 2) * 2; }

// Blocks of `rows` rows are numbered so that a sequence's first follows from its first token alone. That
// leaves at most one idle block for each sequence, and needs no sum over the batch.
__host__ __device__ inline std::int64_t first_block(std::int64_t b, std::int64_t first_token, int group,
                                                    int rows) {
  return first_token * group / rows + b;
}

inline float per_log2(const kassay_call* call) { return parameter_is(call, "lse_base", "2") ? 1.0F : kLn2; }

// "unwritten" allows anything, so -Inf serves for it too.
inline float empty_mark(const kassay_call* call, const char* mark) {
  return parameter_is(call, mark, "inf") ? INFINITY : -INFINITY;
}

}  // namespace kassay::kernels::attention
