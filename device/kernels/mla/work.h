// Which rows and keys a block of the attention kernel has. A row is one head of one token.
#pragma once

#include "kassay/device/kernels/mla/results.h"

namespace kassay::kernels::mla {

inline constexpr int kMostKeys = 1 << 30;

template <class T>
struct Attention {
  View<const T, 3> q;
  View<const T, 4> kv;
  View<const std::int32_t, 1> qo_indptr, kv_indptr, page_indices, last_page_lens;
  Results to;
  float scale_log2;  // softmax_scale · log2(e)
  bool causal, interleaved;
  int partition_tile;
  unsigned row_blocks;  // for each split
};

// The host does not know the sequences' lengths. So a sequence's blocks start where its first row would be if
// all rows were packed, plus one spare block for each earlier sequence if rows do not fill whole blocks.
__host__ __device__ inline std::int64_t first_row_block(std::int64_t sequence, std::int64_t first_token,
                                                        std::int64_t heads, int block_rows) {
  return first_token * heads / block_rows + (heads % block_rows == 0 ? 0 : sequence);
}

// The keys of one split, numbered from 0: runs of `run` keys, `period` apart, from `first` on.
struct SplitKeys {
  std::int64_t first, period;
  unsigned run;

  __device__ unsigned key(unsigned number) const {
    if (number < run) return unsigned(first) + number;
    return unsigned(first) + number / run * unsigned(period) + number % run;
  }

  __device__ int count_below(std::int64_t limit) const {
    return int(limit / period * run + lesser(greater(limit % period - first, 0), run));
  }
};

struct KeyPlace {
  int page;
  unsigned slot;
};

struct Work {
  int split;
  int rows;                // Not positive in a spare block.
  std::int64_t first_row;  // of all tokens
  int heads, last_token, first_entry, length;
  bool causal;
  SplitKeys keys;

  template <class T>
  __device__ Work(const Attention<T>& a, int block_rows) : heads(int(a.q.shape[1])), causal(a.causal) {
    split = int(blockIdx.x / a.row_blocks);
    // Under a causal mask the last rows have the most work, so they start first.
    const std::int64_t block = a.row_blocks - 1 - blockIdx.x % a.row_blocks;
    const auto start = [&](int b) { return first_row_block(b, *a.qo_indptr.at(b), heads, block_rows); };
    int sequence = 0;
    for (int after = int(a.last_page_lens.shape[0]); after - sequence > 1;) {
      const int middle = sequence + (after - sequence) / 2;
      (start(middle) <= block ? sequence : after) = middle;
    }
    last_token = *a.qo_indptr.at(sequence + 1) - 1;
    first_row = std::int64_t{*a.qo_indptr.at(sequence)} * heads + (block - start(sequence)) * block_rows;
    rows = int(greater(lesser((last_token + std::int64_t{1}) * heads - first_row, block_rows), 0));

    first_entry = *a.kv_indptr.at(sequence);
    const int pages = *a.kv_indptr.at(sequence + 1) - first_entry;
    length = pages == 0 ? 0 : (pages - 1) * int(a.kv.shape[1]) + *a.last_page_lens.at(sequence);
    const int splits = int(a.to.out.shape[1]);
    const int tiles = a.interleaved ? 1 : greater(ceil_div(ceil_div(length, a.partition_tile), splits), 1);
    const std::int64_t run = std::int64_t{tiles} * a.partition_tile;
    keys = {split * run, splits * run, unsigned(run)};
  }

  __device__ std::int64_t token(int row) const { return (first_row + row) / heads; }
  __device__ std::int64_t head(int row) const { return (first_row + row) % heads; }

  template <class T>
  __device__ KeyPlace find_key(const Attention<T>& a, int number) const {
    const unsigned key = keys.key(number), page_size = unsigned(a.kv.shape[1]);
    return {*a.page_indices.at(first_entry + key / page_size), key % page_size};
  }

  // `top` is the row's largest score in base 2, and `sum` that of its weights.
  __device__ void store_lse(const Results& to, int row, float top, float sum) const {
    if (row >= rows || to.lse.data == nullptr) return;
    *to.lse.at(token(row), split, head(row)) = sum == 0 ? to.empty_lse : (top + log2f(sum)) * to.per_log2;
  }

  // How many of the split's keys a row of the block sees.
  __device__ int visible(int row) const {
    if (row >= rows) return 0;
    return keys.count_below(causal ? greater(length - (last_token - token(row)), 0) : length);
  }
};

}  // namespace kassay::kernels::mla
