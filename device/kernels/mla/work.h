// A call of the attention kernel, and one piece of its work. A row is one head of one token.
#pragma once

#include "kassay/device/kernels/mla/results.h"

namespace kassay::kernels::mla {

inline constexpr int kMostKeys = 1 << 30, kMostRows = 1 << 30;

struct Run {
  int first, count;
};

// A work's keys are one run of a sequence's. In interleaved splits they are that run in each period.
struct Interleaving {
  Divisor period{kMostKeys}, run{kMostKeys};

  __device__ int key(int first, int number) const {
    return first + run.quotient(number) * period.value() + run.remainder(number);
  }

  __device__ int count_below(Run keys, int limit) const {
    limit = greater(limit, 0);
    return period.quotient(limit) * keys.count +
           lesser(greater(period.remainder(limit) - keys.first, 0), keys.count);
  }
};

// A block's worth of rows, or fewer, and some of their keys.
struct alignas(16) Work {
  int first_row, rows;  // among those of all tokens
  int diagonal;         // Token t sees the keys below diagonal + t.
  int key_count;        // that any of the rows sees
  int first_entry;      // of the sequence, in the page table
  Run keys;
  int split;
  int slot;  // among the partial results, or -1 if the result is the caller's
};

struct KeyPlace {
  int page, slot;
};

struct RowPlace {
  void* data;
  kassay_dtype dtype;
  std::int64_t offset;
};

template <class T>
struct Attention {
  View<const T, 3> q;
  View<const T, 4> kv;
  View<const std::int32_t, 1> page_indices;
  Results to;
  Partials partials;
  float scale_log2;  // softmax_scale · log2(e)
  Divisor heads, page_size;
  Interleaving interleaving;

  __device__ int token(const Work& work, int row) const { return heads.quotient(work.first_row + row); }
  __device__ int head(const Work& work, int row) const { return heads.remainder(work.first_row + row); }
  __device__ const T* query(const Work& work, int row) const {
    return q.at(token(work, row), head(work, row));
  }

  __device__ KeyPlace find_key(int first_entry, int first_key, int number) const {
    const int key = interleaving.key(first_key, number);
    return {*page_indices.at(first_entry + page_size.quotient(key)), page_size.remainder(key)};
  }

  // How many of the work's keys a row sees.
  __device__ int visible(const Work& work, int row) const {
    return lesser(interleaving.count_below(work.keys, work.diagonal + token(work, row)), work.key_count);
  }

  __device__ RowPlace result(const Work& work, int row) const {
    if (work.slot >= 0)
      return {partials.values, KASSAY_F32, std::int64_t{partials.row(work.slot, row)} * partials.width};
    return {to.out.data, to.dtype, to.out.offset(token(work, row), work.split, head(work, row))};
  }

  // `top` is the row's largest score in base 2, and `sum` that of its weights.
  __device__ void store_lse(const Work& work, int row, float top, float sum) const {
    if (row >= work.rows) return;
    const float lse = sum == 0 ? -INFINITY : top + log2f(sum);
    if (work.slot >= 0) {
      partials.lses[partials.row(work.slot, row)] = lse;
    } else if (to.lse.data != nullptr) {
      *to.lse.at(token(work, row), work.split, head(work, row)) = sum == 0 ? to.empty_lse : lse * to.per_log2;
    }
  }
};

}  // namespace kassay::kernels::mla
