// The whole scan on Hopper's warpgroup instructions, for N up to 128 and rows of whole, aligned packs.
//
// A block is one warpgroup. It holds Sᵀ in accumulators and a rounded copy in shared memory, and copies the
// next tile of tokens while it works on this one. Each wave has 16 tokens of y, and 16 columns of the state.
#pragma once

#include "kassay/device/kernels/ssm/scan.h"
#include "kassay/device/kernels/wgmma.h"

#ifdef KASSAY_TARGET_CUDA

namespace kassay::kernels::ssm {

template <class T>
class HopperScan {
  using Panel = wgmma::Panel;
  using Sums = wgmma::Sums;
  using Floats8 = Pack<float, kPack>;
  static constexpr int kSide = wgmma::kSide, kPanels = kRows / kSide, kSteps = kSide / 16;

  struct Inputs {
    Panel b[kPanels], c[kPanels], x;
  };
  struct Tiles {
    Inputs inputs[2];
    Panel state[kPanels];
    Panel gate;             // z, and then y. A wave touches only its own rows.
    Decays decays[kWaves];  // Each wave makes its own, which saves a barrier.
  };

 public:
  static constexpr std::size_t kSharedBytes = wgmma::shared_bytes_for<Tiles>();

  __device__ __forceinline__ HopperScan(const Scan<T>& in, const ScanPlace& place)
      : in_(in),
        place_(place),
        shared_(wgmma::aligned_shared<Tiles>()),
        decays_(shared_.decays[wave_id()]),
        steps_(in.steps, place.head, place.end),
        skip_(in.readout.skip.load(0, place.head)) {}

  __device__ __forceinline__ void run() {
    copy_inputs(shared_.inputs[0], place_.begin);
    copy_gate(place_.begin);
    steps_.fetch(place_.begin);
    const auto walk = [&](const StatePlace& where, auto visit) { visit_state(where, visit); };
    place_.load_state(in_, walk);
    share_state();
    int turn = 0;
    for (Index token = place_.begin; token < place_.end; token += kTokens, turn ^= 1) {
      __syncthreads();
      const Sums y = advance(shared_.inputs[turn], shared_.inputs[turn ^ 1], token);
      wait_copies<1>();
      stage_y(y, shared_.inputs[turn].x);
      // Its fence would wait for the stores and the copy that follow.
      share_state();
      store_y(token);
      copy_gate(token + kTokens);
    }
    place_.store_state(in_, walk);
  }

 private:
  // Calls visit(shared, global, exists) for this thread's packs of its wave's 16 rows of a panel, whose first
  // element is rows[token, middle, first].
  template <class Element, class Visit>
  __device__ __forceinline__ void for_own_packs(Panel& panel, const View<Element, 3>& rows, Index token,
                                                int middle, int first, Visit visit) const {
    // From threadIdx, because nvcc divides lane_id() as a signed value.
    const int top = wave_id() * 16 + static_cast<int>(threadIdx.x % 32 / 8),
              pack = static_cast<int>(threadIdx.x % 8);
    const int column = first + pack * kPack;
    const int height = column < static_cast<int>(rows.shape[2]) ? part(place_.end, token, kTokens) : 0;
    Element* global = rows.at(token + top, middle) + column;
#pragma unroll
    for (int row = 0; row < 16; row += 4, global += 4 * rows.stride[0])
      visit(panel.at(top + row, pack), global, top + row < height);
  }

  // What does not exist is zero.
  __device__ __forceinline__ void copy(Panel& to, const View<const T, 3>& from, Index token, int middle,
                                       int first) const {
    for_own_packs(to, from, token, middle, first, copy_async);
  }

  __device__ __forceinline__ void copy_inputs(Inputs& to, Index token) const {
    if (token < place_.end) {
      copy(to.x, in_.x, token, place_.head, place_.p);
#pragma unroll
      for (int k = 0; k < kPanels; ++k) {
        copy(to.b[k], in_.b, token, place_.group, k * kSide);
        copy(to.c[k], in_.c, token, place_.group, k * kSide);
      }
    }
    commit_copies();
  }

  __device__ __forceinline__ void copy_gate(Index token) const {
    if (in_.readout.z.data != nullptr && token < place_.end)
      copy(shared_.gate, in_.readout.z, token, place_.head, place_.p);
    commit_copies();
  }

  template <class Visit>
  __device__ __forceinline__ void visit_state(const StatePlace& where, Visit visit) {
    const int rows = static_cast<int>(in_.b.shape[2]), columns = part(in_.x.shape[2], place_.p, kColumns);
    const Index first = where.offset(Sums::column(0), Sums::row(0));
#pragma unroll
    for (int k = 0; k < kPanels; ++k) {
#pragma unroll
      for (int i = 0; i < Sums::kSize; ++i) {
        // Constants: how far the element lies from this thread's first. N and P are multiples of 8.
        const int n = k * kSide + i / 4 * 8, p = 8 * Sums::half(i);
        if (n < rows && 16 * wave_id() + p < columns)
          visit(state_[k].x[i], first + (n + i % 2) * where.row_stride + p * where.column_stride);
      }
    }
  }

  // Rounds value_at(i) for the elements of Sums that make one step of a product.
  template <class ValueAt>
  __device__ __forceinline__ static uint4 operand(int step, ValueAt value_at) {
    Floats8 values;
#pragma unroll
    for (int e = 0; e < kPack; ++e) values.x[e] = value_at(kPack * step + e);
    return bit_cast<uint4>(from_float<T>(values));
  }

  __device__ __forceinline__ static Floats8 widened(uint4 packed) {
    return ssm::widened(bit_cast<Pack<T, kPack>>(packed));
  }

  // by_token[Sums::column(i)] for the elements of a step, which lie in two pairs of columns.
  __device__ __forceinline__ static Floats8 by_column(const float* by_token, int step) {
    const float* own = by_token + 16 * step + threadIdx.x % 4 * 2;
    const float2 low = *reinterpret_cast<const float2*>(own),
                 high = *reinterpret_cast<const float2*>(own + 8);
    return {{low.x, low.y, low.x, low.y, high.x, high.y, high.x, high.y}};
  }

  // With the next barrier, the products may read the state and the inputs that were being copied.
  __device__ __forceinline__ void share_state() {
#pragma unroll
    for (int k = 0; k < kPanels; ++k) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        shared_.state[k].store(step, operand(step, [&](int i) { return state_[k].x[i]; }));
    }
    wait_copies();
    wgmma::publish_shared();
  }

  // Moves the state over a tile of tokens, and gives their Cᵀ·S.
  __device__ __forceinline__ Sums advance(Inputs& inputs, Inputs& next, Index token) {
    const int tokens = part(place_.end, token, kTokens);
    Sums scores{}, y{};
    scores.pin();
    y.pin();
    wgmma::begin();
#pragma unroll
    for (int k = 0; k < kPanels; ++k) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        wgmma::add_product<T>(scores, inputs.c[k].columns(step), inputs.b[k].columns(step));
        wgmma::add_product<T>(y, inputs.c[k].columns(step), shared_.state[k].columns(step));
      }
    }
    wgmma::commit();
    copy_inputs(next, token + kTokens);
    steps_.prepare(decays_, tokens);
    steps_.fetch(token + kTokens);
    sync_wave();
    wgmma::wait();
    scores.pin();
    y.pin();

    start_state(inputs, tokens);
    start_mixing(scores, inputs.x, y);
    wgmma::finish();
    y.pin();
    for (Sums& sums : state_) sums.pin();
    __syncthreads();  // No wave reads the shared state any more.
    return y;
  }

  // Sᵀ = exp(a)·Sᵀ + (weight·x)ᵀ·B
  __device__ __forceinline__ void start_state(Inputs& inputs, int tokens) {
    uint4 weighted[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Floats8 x = widened(inputs.x.load_transposed(step)), weight = by_column(decays_.weight, step);
      weighted[step] = operand(step, [&](int i) { return x.x[i % kPack] * weight.x[i % kPack]; });
    }
    const float factor = fast_exp(decays_.decay[tokens - 1]);
    for (Sums& sums : state_) {
      for (float& value : sums.x) value *= factor;
      sums.pin();
    }
    wgmma::begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int k = 0; k < kPanels; ++k)
        wgmma::add_product<T>(state_[k], weighted[step], inputs.b[k].rows(step));
    }
  }

  // y = exp(a_t)·y + mixing·x
  __device__ __forceinline__ void start_mixing(const Sums& scores, const Panel& x, Sums& y) const {
    const float own[2] = {decays_.decay[Sums::row(0)], decays_.decay[Sums::row(1)]};
    uint4 mixing[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Floats8 decay = by_column(decays_.decay, step), d = by_column(decays_.step, step);
      mixing[step] = operand(step, [&](int i) {
        const int half = Sums::half(i), j = Sums::column(i);
        return mixed(scores.x[i], Sums::row(half), j, own[half], decay.x[i % kPack], d.x[i % kPack]);
      });
    }
    const float factor[2] = {fast_exp(own[0]), fast_exp(own[1])};
#pragma unroll
    for (int i = 0; i < Sums::kSize; ++i) y.x[i] *= factor[Sums::half(i)];
    y.pin();
    wgmma::begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) wgmma::add_product<T>(y, mixing[step], x.rows(step));
  }

  __device__ __forceinline__ void stage_y(const Sums& y, Panel& x) const {
    sync_wave();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Floats8 skipped = widened(x.load(step));
      Floats8 sum;
#pragma unroll
      for (int e = 0; e < kPack; ++e) sum.x[e] = fmaf(skip_, skipped.x[e], y.x[kPack * step + e]);
      if (in_.readout.z.data != nullptr) {
        const Floats8 z = widened(shared_.gate.load(step));
#pragma unroll
        for (int e = 0; e < kPack; ++e) sum.x[e] *= Silu{}(z.x[e]);
      }
      shared_.gate.store(step, bit_cast<uint4>(from_float<T>(sum)));
    }
  }

  __device__ __forceinline__ void store_y(Index token) const {
    sync_wave();
    const auto store = [&](bool whole) {
      for_own_packs(shared_.gate, in_.readout.y, token, place_.head, place_.p,
                    [whole](const void* from, T* to, bool exists) {
                      if (whole || exists)
                        __stcs(reinterpret_cast<uint4*>(to), *static_cast<const uint4*>(from));
                    });
    };
    // Without their tests the four loads overlap.
    if (token + kTokens <= place_.end && place_.p + kColumns <= in_.x.shape[2]) {
      store(true);
    } else {
      store(false);
    }
  }

  const Scan<T>& in_;
  const ScanPlace& place_;
  Tiles& shared_;
  Decays& decays_;
  HeadSteps steps_;
  float skip_;
  Sums state_[kPanels] = {};
};

inline constexpr int kResidentOnHopper = 2;

template <class T>
__global__ void __launch_bounds__(wgmma::block_bound(kThreads), kResidentOnHopper)
    scan_on_hopper([[maybe_unused]] Scan<T> in) {
#ifdef KASSAY_HAS_WGMMA
  const ScanPlace place(in);
  if (!place.is_idle()) HopperScan<T>(in, place).run();
#endif
}

template <class T>
bool suits_hopper(const Scan<T>& in) {
  const auto has_whole_packs = [](const auto& rows) {
    return rows.data == nullptr || (is_aligned(rows.data, 16) && rows.stride[0] % kPack == 0 &&
                                    rows.stride[1] % kPack == 0 && rows.shape[2] % kPack == 0);
  };
  // A small state would leave most of each product empty.
  return in.b.shape[2] > kRows / 4 && in.b.shape[2] <= kRows && has_whole_packs(in.x) &&
         has_whole_packs(in.b) && has_whole_packs(in.c) && has_whole_packs(in.readout.z) &&
         has_whole_packs(in.readout.y) && wgmma::is_built(scan_on_hopper<T>);
}

}  // namespace kassay::kernels::ssm

#endif
