// Attention for 64 rows on Hopper's warpgroup instructions. D is 576, Dv is 512, and q and kv are aligned.
//
// Two warpgroups each hold half of the output's columns. While the first scores a tile of keys and turns the
// scores into weights, the second starts the copy of the next tile. Then both multiply by the same weights.
#pragma once

#include "kassay/device/kernels/mla/work.h"
#include "kassay/device/kernels/wgmma.h"

#ifdef KASSAY_TARGET_CUDA

namespace kassay::kernels::mla {

template <class T>
class HopperBlock {
  using Panel = wgmma::Panel;
  using Sums = wgmma::Sums;
  static constexpr int kSide = wgmma::kSide, kGroup = wgmma::kGroupThreads;
  static constexpr int kDepthPanels = 576 / kSide, kValuePanels = 512 / kSide / 2, kSteps = kSide / 16;
  static constexpr int kCopyRows = kGroup / 8, kCopyPasses = kSide / kCopyRows;

  struct Tiles {
    Panel q[kDepthPanels];
    Panel keys[2][kDepthPanels];
    // Each thread of the first group hands these to its twin in the second.
    uint4 weights[kSteps][kGroup];
    float factor[2][kGroup];
  };

 public:
  static constexpr int kThreads = 2 * kGroup, kRows = kSide;
  struct Shared {
    std::byte unaligned[wgmma::shared_bytes_for<Tiles>()];
  };

  __device__ __forceinline__ HopperBlock(const Attention<T>& a, const Work& work)
      : a_(a),
        work_(work),
        shared_(wgmma::aligned_shared<Tiles>()),
        // Through a shuffle, so that the compiler knows that a wave branches as one.
        group_(shuffle(int(threadIdx.x) / kGroup, 0)) {}

  __device__ __forceinline__ void run() {
    key_count_ = work_.visible(work_.rows - 1);
    if (key_count_ > 0 && group_ == 0) {
      copy_queries();
      for (int half = 0; half < 2; ++half)
        visible_[half] = work_.visible(lesser(Sums::row(half), work_.rows - 1));
    } else if (key_count_ > 0) {
      find_pages(0);
      copy_keys(0);
    }
    for (int first = 0; first < key_count_; first += kSide) {
      wait_copies();
      wgmma::publish_shared();
      __syncthreads();
      if (group_ == 0) {
        weigh(score(tile(first)), first);
      } else if (first + kSide < key_count_) {
        copy_keys(first + kSide);
      }
      __syncthreads();
      scale_rows();
      add_values(tile(first));
    }
    __syncthreads();
    if (group_ == 0) finish_softmax();
    __syncthreads();
    scale_rows();
    store();
  }

 private:
  __device__ static int member() { return int(threadIdx.x) % kGroup; }
  __device__ Panel* tile(int first) const { return shared_.keys[first / kSide % 2]; }

  // Eight threads take a row. One that is not valid is all zeros: 0 · NaN would leak.
  __device__ __forceinline__ static void copy_row(Panel* to, int row, const T* from, bool valid) {
#pragma unroll
    for (int panel = 0; panel < kDepthPanels; ++panel) {
      copy_async(to[panel].at(row, member() % 8), from + panel * kSide + member() % 8 * 8, valid);
    }
  }

  __device__ __forceinline__ void copy_queries() {
    for (int i = member() / 8; i < kSide; i += kCopyRows) {
      const int row = lesser(i, work_.rows - 1);
      copy_row(shared_.q, i, a_.q.at(work_.token(row), work_.head(row)), true);
    }
    commit_copies();
  }

  // A tile ahead of the copy, so that the copy does not wait for the page table.
  __device__ __forceinline__ void find_pages(int first) {
#pragma unroll
    for (int pass = 0; pass < kCopyPasses; ++pass) {
      places_[pass] = work_.find_key(a_, lesser(first + pass * kCopyRows + member() / 8, key_count_ - 1));
    }
  }

  __device__ __forceinline__ void copy_keys(int first) {
#pragma unroll
    for (int pass = 0; pass < kCopyPasses; ++pass) {
      const int row = pass * kCopyRows + member() / 8;
      copy_row(tile(first), row, a_.kv.at(places_[pass].page, places_[pass].slot), first + row < key_count_);
    }
    commit_copies();
    find_pages(first + kSide);
  }

  __device__ __forceinline__ Sums score(const Panel* keys) const {
    Sums s{};
    s.pin();
    wgmma::begin();
#pragma unroll
    for (int panel = 0; panel < kDepthPanels; ++panel) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        wgmma::add_product<T>(s, shared_.q[panel].columns(step), keys[panel].columns(step));
      }
    }
    wgmma::finish();
    s.pin();
    return s;
  }

  // Weights relative to each row's maximum so far, and the factor that brings earlier sums to that maximum.
  __device__ __forceinline__ void weigh(Sums s, int first) {
    for (float& value : s.x) value *= a_.scale_log2;
    if (first + kSide > visible_[0]) {
#pragma unroll
      for (int i = 0; i < Sums::kSize; ++i) {
        if (first + Sums::column(i) >= visible_[Sums::half(i)]) s.x[i] = -INFINITY;
      }
    }
    float base[2] = {top_[0], top_[1]};
#pragma unroll
    for (int i = 0; i < Sums::kSize; ++i) base[Sums::half(i)] = fmaxf(base[Sums::half(i)], s.x[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top = wave_max(base[half], 4);
      base[half] = top == -INFINITY ? 0.0F : top;
      const float factor = fast_exp2(top_[half] - base[half]);
      top_[half] = top;
      sum_[half] *= factor;
      shared_.factor[half][member()] = factor;
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Pack<float, 8> weights;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        weights.x[i] = fast_exp2(s.x[8 * step + i] - base[Sums::half(i)]);
        sum_[Sums::half(i)] += weights.x[i];
      }
      shared_.weights[step][member()] = bit_cast<uint4>(from_float<T>(weights));
    }
  }

  __device__ __forceinline__ void scale_rows() {
    const float factor[2] = {shared_.factor[0][member()], shared_.factor[1][member()]};
    if (__all_sync(~0U, factor[0] == 1.0F && factor[1] == 1.0F)) return;
#pragma unroll
    for (Sums& sums : out_) {
#pragma unroll
      for (int i = 0; i < Sums::kSize; ++i) sums.x[i] *= factor[Sums::half(i)];
    }
  }

  __device__ __forceinline__ void add_values(const Panel* keys) {
    uint4 weights[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) weights[step] = shared_.weights[step][member()];
    for (Sums& sums : out_) sums.pin();
    wgmma::begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int panel = 0; panel < kValuePanels; ++panel) {
        wgmma::add_product<T>(out_[panel], weights[step], keys[group_ * kValuePanels + panel].rows(step));
      }
    }
    wgmma::finish();
    for (Sums& sums : out_) sums.pin();
  }

  __device__ __forceinline__ void finish_softmax() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = wave_sum(sum_[half], 4);
      shared_.factor[half][member()] = sum == 0 ? 0.0F : 1.0F / sum;
      if (lane_id() % 4 == 0) work_.store_lse(a_.to, Sums::row(half), top_[half], sum);
    }
  }

  __device__ __forceinline__ void store() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = Sums::row(half);
      if (row >= work_.rows) continue;
      const std::int64_t start =
          a_.to.out.offset(work_.token(row), work_.split, work_.head(row), group_ * kValuePanels * kSide);
#pragma unroll
      for (int panel = 0; panel < kValuePanels; ++panel) {
#pragma unroll
        for (int i = 2 * half; i < Sums::kSize; i += 4) {
          store_floats<2>(a_.to.dtype, a_.to.out.data, start + panel * kSide + Sums::column(i),
                          {{out_[panel].x[i], out_[panel].x[i + 1]}}, 2);
        }
      }
    }
  }

  const Attention<T>& a_;
  const Work& work_;
  Tiles& shared_;
  int group_;
  int key_count_ = 0;  // that any row of the block sees
  Sums out_[kValuePanels] = {};
  KeyPlace places_[kCopyPasses] = {};  // in the second group

  // In the first group, for each of a thread's rows. Scores are in base 2, and sums over this thread's keys.
  int visible_[2] = {};
  float top_[2] = {-INFINITY, -INFINITY}, sum_[2] = {};
};

}  // namespace kassay::kernels::mla

#endif
