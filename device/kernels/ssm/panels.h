// What the kernels for Hopper's warpgroup instructions share: tiles of 64 tokens as panels, and a state in
// accumulators.
#pragma once

#include "kassay/device/kernels/ssm/tiles.h"
#include "kassay/device/kernels/wgmma.h"

#ifdef KASSAY_TARGET_CUDA

namespace kassay::kernels::ssm::hopper {

using wgmma::kGroupThreads;
using wgmma::kSide;
using wgmma::Panel;
using wgmma::Sums;
using Floats8 = Pack<float, kPack>;
inline constexpr int kPanels = kRows / kSide, kSteps = kSide / 16;

// By a shuffle, so that nvcc knows it to be the same in all lanes.
__device__ __forceinline__ int warpgroup() {
  return shuffle(static_cast<int>(threadIdx.x / kGroupThreads), 0);
}
__device__ __forceinline__ int wave_in_group() { return static_cast<int>(threadIdx.x % kGroupThreads / 32); }

template <class Element>
bool has_whole_packs(const View<Element, 3>& rows) {
  return rows.data == nullptr ||
         (is_aligned(rows.data, 16) && (rows.stride[0] | rows.stride[1] | rows.shape[2]) % kPack == 0);
}

// A panel's place in a tensor: its first element is [token, middle, first], and tokens exist before `end`.
struct Corner {
  Index token, end;
  int middle, first;
};

// Calls visit(shared, global, exists) for this thread's packs of its wave's 16 rows of a panel.
template <class Element, class Visit>
__device__ __forceinline__ void for_own_packs(Panel& panel, const View<Element, 3>& rows, Corner corner,
                                              Visit visit) {
  // From threadIdx, because nvcc divides lane_id() as a signed value.
  const int top = wave_in_group() * 16 + static_cast<int>(threadIdx.x % 32 / 8),
            pack = static_cast<int>(threadIdx.x % 8);
  const int column = corner.first + pack * kPack;
  const int height = column < static_cast<int>(rows.shape[2]) ? part(corner.end, corner.token, kTokens) : 0;
  Element* global = rows.at(corner.token + top, corner.middle) + column;
#pragma unroll
  for (int row = 0; row < 16; row += 4, global += 4 * rows.stride[0])
    visit(panel.at(top + row, pack), global, top + row < height);
}

// Starts to copy a panel. What does not exist is zero.
template <class T>
__device__ __forceinline__ void copy(Panel& to, const View<const T, 3>& from, Corner corner) {
  for_own_packs(to, from, corner, copy_async);
}

// Stores the rows that this wave has put in a panel. With kStreaming the cache gives them up first.
template <bool kStreaming, class T>
__device__ __forceinline__ void store_own_rows(Panel& panel, const View<T, 3>& rows, Corner corner) {
  sync_wave();
  const auto store = [&](bool whole) {
    for_own_packs(panel, rows, corner, [whole](const void* from, T* to, bool exists) {
      if (!whole && !exists) return;
      if constexpr (kStreaming) {
        __stcs(reinterpret_cast<uint4*>(to), *static_cast<const uint4*>(from));
      } else {
        store_pack(to, load_pack<kPack>(static_cast<const T*>(from)));
      }
    });
  };
  // Without their tests the four loads overlap.
  if (corner.token + kTokens <= corner.end && corner.first + kSide <= rows.shape[2]) {
    store(true);
  } else {
    store(false);
  }
}

// Rounds value_at(i) for the elements of Sums that make one step of a product.
template <class T, class ValueAt>
__device__ __forceinline__ uint4 operand(int step, ValueAt value_at) {
  Floats8 values;
#pragma unroll
  for (int e = 0; e < kPack; ++e) values.x[e] = value_at(kPack * step + e);
  return bit_cast<uint4>(from_float<T>(values));
}

template <class T>
__device__ __forceinline__ void stage(Panel& to, const Sums& sums) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step)
    to.store(step, operand<T>(step, [&](int i) { return sums.x[i]; }));
}

template <class T>
__device__ __forceinline__ Floats8 unpacked(uint4 packed) {
  return to_float(bit_cast<Pack<T, kPack>>(packed));
}

// by_token[Sums::column(i)] for the elements of a step, which lie in two pairs of columns.
__device__ __forceinline__ Floats8 by_column(const float* by_token, int step) {
  const float* own = by_token + 16 * step + threadIdx.x % 4 * 2;
  const float2 low = *reinterpret_cast<const float2*>(own), high = *reinterpret_cast<const float2*>(own + 8);
  return {{low.x, low.y, low.x, low.y, high.x, high.y, high.x, high.y}};
}

// Starts C·Bᵀ, which is there after wgmma::wait().
template <class T>
__device__ __forceinline__ Sums start_scores(const Panel (&c)[kPanels], const Panel (&b)[kPanels]) {
  Sums scores{};
  scores.pin();
  wgmma::begin();
#pragma unroll
  for (int k = 0; k < kPanels; ++k) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      wgmma::add_product<T>(scores, c[k].columns(step), b[k].columns(step));
  }
  wgmma::commit();
  return scores;
}

// Sᵀ, for a warpgroup. Each wave has 16 columns of the state.
struct State {
  Sums panels[kPanels] = {};

  // Starts Sᵀ = exp(a)·Sᵀ + (weight·x)ᵀ·B, and gives exp(a).
  template <class T>
  __device__ __forceinline__ float start_adding(Panel& x, const Panel (&b)[kPanels], const Decays& decays,
                                                int tokens) {
    uint4 weighted[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Floats8 own = unpacked<T>(x.load_transposed(step)), weight = by_column(decays.weight, step);
      weighted[step] = operand<T>(step, [&](int i) { return own.x[i % kPack] * weight.x[i % kPack]; });
    }
    const float factor = fast_exp(decays.decay[tokens - 1]);
    for (Sums& sums : panels) {
      for (float& value : sums.x) value *= factor;
      sums.pin();
    }
    wgmma::begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int k = 0; k < kPanels; ++k) wgmma::add_product<T>(panels[k], weighted[step], b[k].rows(step));
    }
    return factor;
  }

  __device__ __forceinline__ void pin() {
    for (Sums& sums : panels) sums.pin();
  }

  // Calls visit(elements, offset) for each run of kRun rows, 1 or 2, that exists.
  template <int kRun, class Visit>
  __device__ __forceinline__ void visit_runs(const StatePlace& where, int rows, int columns, Visit visit) {
    const Index first = where.offset(Sums::column(0), Sums::row(0));
#pragma unroll
    for (int k = 0; k < kPanels; ++k) {
#pragma unroll
      for (int i = 0; i < Sums::kSize; i += kRun) {
        // Constants: how far the element lies from this thread's first. N and P are multiples of 8.
        const int n = k * kSide + i / 4 * 8, p = 8 * Sums::half(i);
        if (n < rows && 16 * wave_in_group() + p < columns)
          visit(panels[k].x + i, first + (n + i % 2) * where.row_stride + p * where.column_stride);
      }
    }
  }
};

}  // namespace kassay::kernels::ssm::hopper

#endif
