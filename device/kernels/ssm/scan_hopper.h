// The whole scan on Hopper's warpgroup instructions, for N up to 128 and rows of whole, aligned packs.
//
// A block is one warpgroup. It holds Sᵀ in accumulators and a rounded copy in shared memory, and copies the
// next tile of tokens while it works on this one. Each wave has 16 tokens of y, and 16 columns of the state.
#pragma once

#include "kassay/device/kernels/ssm/panels.h"
#include "kassay/device/kernels/ssm/scan.h"

#ifdef KASSAY_TARGET_CUDA

namespace kassay::kernels::ssm::hopper {

template <class T>
class ScanBlock {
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

  __device__ __forceinline__ ScanBlock(const Scan<T>& in, const ScanPlace& place)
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
    const auto walk = [&](const StatePlace& where, auto visit) {
      state_.visit_runs<1>(where, static_cast<int>(in_.b.shape[2]), part(in_.x.shape[2], place_.p, kColumns),
                           [&](float* element, Index at) { visit(*element, at); });
    };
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
      store_own_rows<true>(shared_.gate, in_.readout.y, head_corner(token));
      copy_gate(token + kTokens);
    }
    place_.store_state(in_, walk);
  }

 private:
  [[nodiscard]] __device__ Corner head_corner(Index token) const {
    return {token, place_.end, place_.head, place_.p};
  }

  __device__ __forceinline__ void copy_inputs(Inputs& to, Index token) const {
    if (token < place_.end) {
      copy(to.x, in_.x, head_corner(token));
#pragma unroll
      for (int k = 0; k < kPanels; ++k) {
        copy(to.b[k], in_.b, {token, place_.end, place_.group, k * kSide});
        copy(to.c[k], in_.c, {token, place_.end, place_.group, k * kSide});
      }
    }
    commit_copies();
  }

  __device__ __forceinline__ void copy_gate(Index token) const {
    if (in_.readout.z.data != nullptr && token < place_.end)
      copy(shared_.gate, in_.readout.z, head_corner(token));
    commit_copies();
  }

  // With the next barrier, the products may read the state and the inputs that were being copied.
  __device__ __forceinline__ void share_state() {
#pragma unroll
    for (int k = 0; k < kPanels; ++k) stage<T>(shared_.state[k], state_.panels[k]);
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

    state_.start_adding<T>(inputs.x, inputs.b, decays_, tokens);
    start_mixing(scores, inputs.x, y);
    wgmma::finish();
    y.pin();
    state_.pin();
    __syncthreads();  // No wave reads the shared state any more.
    return y;
  }

  // y = exp(a_t)·y + mixing·x
  __device__ __forceinline__ void start_mixing(const Sums& scores, const Panel& x, Sums& y) const {
    const float own[2] = {decays_.decay[Sums::row(0)], decays_.decay[Sums::row(1)]};
    uint4 mixing[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Floats8 decay = by_column(decays_.decay, step), d = by_column(decays_.step, step);
      mixing[step] = operand<T>(step, [&](int i) {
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
      const Floats8 skipped = unpacked<T>(x.load(step));
      Floats8 sum;
#pragma unroll
      for (int e = 0; e < kPack; ++e) sum.x[e] = fmaf(skip_, skipped.x[e], y.x[kPack * step + e]);
      if (in_.readout.z.data != nullptr) {
        const Floats8 z = unpacked<T>(shared_.gate.load(step));
#pragma unroll
        for (int e = 0; e < kPack; ++e) sum.x[e] *= Silu{}(z.x[e]);
      }
      shared_.gate.store(step, bit_cast<uint4>(from_float<T>(sum)));
    }
  }

  const Scan<T>& in_;
  const ScanPlace& place_;
  Tiles& shared_;
  Decays& decays_;
  HeadSteps steps_;
  float skip_;
  State state_;
};

inline constexpr int kResidentScans = 2;

template <class T>
__global__ void __launch_bounds__(wgmma::block_bound(kThreads), kResidentScans)
    scan([[maybe_unused]] Scan<T> in) {
#ifdef KASSAY_HAS_WGMMA
  await_earlier_kernels();
  const ScanPlace place(in);
  if (!place.is_idle()) ScanBlock<T>(in, place).run();
#endif
}

template <class T>
bool suits_scan(const Scan<T>& in) {
  // A small state would leave most of each product empty.
  return in.b.shape[2] > kRows / 4 && in.b.shape[2] <= kRows && has_whole_packs(in.x) &&
         has_whole_packs(in.b) && has_whole_packs(in.c) && has_whole_packs(in.readout.z) &&
         has_whole_packs(in.readout.y) && wgmma::is_built(scan<T>);
}

}  // namespace kassay::kernels::ssm::hopper

#endif
