// Attention for a block of rows over some of their keys, with an online softmax.
//
// A row of the cache is both K and V, so each tile of keys is copied to shared memory once, while the tile
// before it is in use. Four waves share a set of rows. For Q·Kᵀ each has a quarter of the depth, so that its
// part of Q stays in registers; for P·V each has a quarter of the columns. Between the two, all threads add
// up the partial scores and turn them into weights.
#pragma once

#include "kassay/device/kernels/mla/work.h"

namespace kassay::kernels::mla {

inline constexpr int kMostDepth = 576, kMostValues = 512;
inline constexpr int kKeys = kAmd ? 16 : 32;  // in a tile; two must fit in shared memory
inline constexpr int kQuarters = 4;

// kRowTiles: tiles of 16 rows that a wave has. kSets: sets of four waves, with different rows.
// kFullWidth: D is 576, Dv is 512 and kv is aligned, so that the inner loops need no tests.
template <class T, int kRowTiles, int kSets, bool kFullWidth>
class AttentionBlock {
 public:
  static constexpr int kThreads = kSets * kQuarters * kWaveSize;
  static constexpr int kSetRows = kRowTiles * kTile, kRows = kSets * kSetRows;

  // The padding of rows avoids bank conflicts.
  static constexpr int kStride = kMostDepth + 8, kWeightStride = kKeys + 8, kScoreStride = kKeys + kKeys / 4;
  struct alignas(16) Shared {
    T keys[2 * kKeys][kStride];  // Q passes through here first, and the output last.
    float scores[kQuarters][kRows][kScoreStride];
    T weights[kRows][kWeightStride];
    float row_factor[kRows];
  };

  __device__ __forceinline__ AttentionBlock(const Attention<T>& a, const Work& work)
      : a_(a), work_(work), shared_(*dynamic_shared<Shared>()) {}

  __device__ __forceinline__ void run() {
    visible_ = softmax_row() < work_.rows ? a_.visible(work_, softmax_row()) : 0;
    if (work_.key_count > 0) {
      find_pages(0);
      load_queries();
      copy_keys(0);
    }
    for (int first = 0; first < work_.key_count; first += kKeys) {
      wait_copies();
      __syncthreads();
      if (first + kKeys < work_.key_count) copy_keys(first + kKeys);
      const T* tile = shared_.keys[first % (2 * kKeys)];
      score(tile);
      __syncthreads();
      weigh(first);
      __syncthreads();
      add_values(tile);
    }
    normalise();
    store();
  }

 private:
  static constexpr int kDepthSteps = kMostDepth / kTile / kQuarters,
                       kValueSteps = kMostValues / kTile / kQuarters;
  // Copies: neighbouring threads take 16-byte packs of one row.
  static constexpr int kPack = kPackSize<T>, kCopyLanes = greater(kThreads / kKeys, 8);
  static constexpr int kCopyRows = kThreads / kCopyLanes, kCopyPasses = kKeys / kCopyRows;
  // Softmax: neighbouring threads take runs of one row.
  static constexpr int kRowLanes = kThreads / kRows, kRun = kKeys / kRowLanes;

  __device__ static int softmax_row() { return int(threadIdx.x) / kRowLanes; }
  __device__ static int quarter() { return wave_id() % kQuarters; }
  __device__ static int first_set_row() { return wave_id() / kQuarters * kSetRows; }
  // The first column of a wave's step, in either product.
  __device__ static int column_of(int step) { return (step * kQuarters + quarter()) * kTile; }
  __device__ int depth() const { return kFullWidth ? kMostDepth : int(a_.q.shape[2]); }
  __device__ int values() const { return kFullWidth ? kMostValues : int(a_.to.out.shape[3]); }
  __device__ bool has_depth(int step) const { return kFullWidth || column_of(step) < depth(); }
  __device__ bool has_values(int step) const { return kFullWidth || column_of(step) < values(); }

  // One row, padded with zeros to whole tiles. A row that is not valid is all zeros: 0 · NaN would leak.
  __device__ __forceinline__ void copy_row(T* to, const T* from, bool valid) const {
    for (int column = int(threadIdx.x) % kCopyLanes * kPack; column < ceil_div(depth(), kTile) * kTile;
         column += kCopyLanes * kPack) {
      if (column + kPack <= depth() && is_aligned(from, 16)) {
        copy_async(to + column, from + column, valid);
      } else {
        store_pack(to + column, load_pack<kPack>(from + column, valid ? depth() - column : 0));
      }
    }
  }

  __device__ __forceinline__ void load_queries() {
    for (int set = 0; set < kSets; ++set) {
      for (int i = int(threadIdx.x) / kCopyLanes; i < kSetRows; i += kCopyRows) {
        const int row = lesser(set * kSetRows + i, work_.rows - 1);
        copy_row(shared_.keys[i], a_.query(work_, row), true);
      }
      commit_copies();
      wait_copies();
      __syncthreads();
      if (first_set_row() == set * kSetRows) {
#pragma unroll
        for (int step = 0; step < kDepthSteps; ++step) {
#pragma unroll
          for (int r = 0; r < kRowTiles; ++r) {
            if (has_depth(step)) q_[r][step] = load_a(&shared_.keys[r * kTile][column_of(step)], kStride);
          }
        }
      }
      __syncthreads();
    }
  }

  // A tile ahead of the copy, so that the copy does not wait for the page table.
  __device__ __forceinline__ void find_pages(int first) {
#pragma unroll
    for (int pass = 0; pass < kCopyPasses; ++pass) {
      const int number = first + pass * kCopyRows + int(threadIdx.x) / kCopyLanes;
      places_[pass] = a_.find_key(work_.first_entry, work_.keys.first, lesser(number, work_.key_count - 1));
    }
  }

  __device__ __forceinline__ void copy_keys(int first) {
#pragma unroll
    for (int pass = 0; pass < kCopyPasses; ++pass) {
      const int number = first + pass * kCopyRows + int(threadIdx.x) / kCopyLanes;
      T* to = shared_.keys[number % (2 * kKeys)];
      const T* from = a_.kv.at(places_[pass].page, places_[pass].slot);
      if constexpr (kFullWidth) {
        const int lane_column = int(threadIdx.x) % kCopyLanes * kPack;
#pragma unroll
        for (int column = 0; column < kMostDepth; column += kCopyLanes * kPack) {
          if (column + lane_column < kMostDepth)
            copy_async(to + column + lane_column, from + column + lane_column, number < work_.key_count);
        }
      } else {
        copy_row(to, from, number < work_.key_count);
      }
    }
    commit_copies();
    find_pages(first + kKeys);
  }

  __device__ __forceinline__ static void store_tile(float* tile, int stride, const Accumulator& c) {
    constexpr int kAdjacent = kAmd ? 1 : 2;
#pragma unroll
    for (int i = 0; i < kFragmentSize; i += kAdjacent) {
      Pack<float, kAdjacent> pack;
      for (int j = 0; j < kAdjacent; ++j) pack.x[j] = c.x[i + j];
      store_pack(tile + Accumulator::row(i) * stride + Accumulator::column(i), pack);
    }
  }

  // This wave's quarter of Q·Kᵀ.
  __device__ __forceinline__ void score(const T* tile) {
#pragma unroll
    for (int key = 0; key < kKeys; key += kTile) {
      Accumulator s[kRowTiles] = {};
#pragma unroll
      for (int step = 0; step < kDepthSteps; ++step) {
        if (!has_depth(step)) break;
        const FragmentB<T> k = load_b_transposed(tile + key * kStride + column_of(step), kStride);
#pragma unroll
        for (int r = 0; r < kRowTiles; ++r) mma(s[r], q_[r][step], k);
      }
#pragma unroll
      for (int r = 0; r < kRowTiles; ++r) {
        store_tile(&shared_.scores[quarter()][first_set_row() + r * kTile][key], kScoreStride, s[r]);
      }
    }
  }

  // Weights relative to the row's maximum so far, and the factor that brings earlier sums to that maximum.
  __device__ __forceinline__ void weigh(int first) {
    const int row = softmax_row(), key = int(threadIdx.x) % kRowLanes * kRun;
    Pack<float, kRun> x = load_pack<kRun>(&shared_.scores[0][row][key]);
#pragma unroll
    for (int part = 1; part < kQuarters; ++part) {
      const Pack<float, kRun> more = load_pack<kRun>(&shared_.scores[part][row][key]);
      for (int i = 0; i < kRun; ++i) x.x[i] += more.x[i];
    }
    float top = top_;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      x.x[i] = first + key + i < visible_ ? x.x[i] * a_.scale_log2 : -INFINITY;
      top = fmaxf(top, x.x[i]);
    }
    top = wave_max(top, kRowLanes);
    const float base = base_of(top);
    const float factor = fast_exp2(top_ - base);
    top_ = top;
    sum_ *= factor;
    for (float& weight : x.x) {
      weight = fast_exp2(weight - base);
      sum_ += weight;
    }
    store_pack(&shared_.weights[row][key], from_float<T>(x));
    if (key == 0) shared_.row_factor[row] = factor;
  }

  __device__ __forceinline__ void scale_rows() {
#pragma unroll
    for (int r = 0; r < kRowTiles; ++r) {
      float factor[kFragmentSize];
      bool changes = false;
#pragma unroll
      for (int i = 0; i < kFragmentSize; ++i) {
        factor[i] = shared_.row_factor[first_set_row() + r * kTile + Accumulator::row(i)];
        changes |= factor[i] != 1.0F;
      }
      if (!changes) continue;
#pragma unroll
      for (int step = 0; step < kValueSteps; ++step) {
        for (int i = 0; i < kFragmentSize; ++i) out_[r][step].x[i] *= factor[i];
      }
    }
  }

  // This wave's columns of P·V.
  __device__ __forceinline__ void add_values(const T* tile) {
    scale_rows();
#pragma unroll
    for (int key = 0; key < kKeys; key += kTile) {
      FragmentA<T> p[kRowTiles];
#pragma unroll
      for (int r = 0; r < kRowTiles; ++r)
        p[r] = load_a(&shared_.weights[first_set_row() + r * kTile][key], kWeightStride);
#pragma unroll
      for (int step = 0; step < kValueSteps; ++step) {
        if (!has_values(step)) break;
        const FragmentB<T> v = load_b(tile + key * kStride + column_of(step), kStride);
#pragma unroll
        for (int r = 0; r < kRowTiles; ++r) mma(out_[r][step], p[r], v);
      }
    }
  }

  __device__ __forceinline__ void normalise() {
    const float sum = wave_sum(sum_, kRowLanes);
    const int row = softmax_row();
    __syncthreads();
    if (threadIdx.x % kRowLanes == 0) {
      shared_.row_factor[row] = sum == 0 ? 0.0F : 1.0F / sum;
      a_.store_lse(work_, row, top_, sum);
    }
    __syncthreads();
    scale_rows();
  }

  // Through shared memory, 16 rows at a time, so that global stores are whole packs.
  __device__ __forceinline__ void store() {
    constexpr int kLanes = kThreads / kTile, kFloats = kPackSize<float>;
    auto* staged = reinterpret_cast<float*>(shared_.keys);
    for (int first = 0; first < work_.rows; first += kTile) {
#pragma unroll
      for (int r = 0; r < kRowTiles; ++r) {
        if (first_set_row() + r * kTile != first) continue;
#pragma unroll
        for (int step = 0; step < kValueSteps; ++step) {
          if (has_values(step)) store_tile(staged + column_of(step), kStride, out_[r][step]);
        }
      }
      __syncthreads();
      if (const int i = int(threadIdx.x) / kLanes; first + i < work_.rows) {
        const RowPlace to = a_.result(work_, first + i);
        for (int column = int(threadIdx.x) % kLanes * kFloats; column < values();
             column += kLanes * kFloats) {
          store_floats(to.dtype, to.data, to.offset + column,
                       load_pack<kFloats>(staged + i * kStride + column), values() - column);
        }
      }
      __syncthreads();
    }
  }

  const Attention<T>& a_;
  const Work work_;
  Shared& shared_;
  KeyPlace places_[kCopyPasses] = {};
  FragmentA<T> q_[kRowTiles][kDepthSteps] = {};
  Accumulator out_[kRowTiles][kValueSteps] = {};

  // Of softmax_row(). Scores are in base 2, and the sum is over this thread's keys.
  int visible_ = 0;
  float top_ = -INFINITY, sum_ = 0;
};

}  // namespace kassay::kernels::mla
