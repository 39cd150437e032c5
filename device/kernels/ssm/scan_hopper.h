// The whole scan on Hopper's warpgroup instructions, for N up to 128 and rows of whole, aligned packs. With a
// the running sum of A·d in a tile of tokens:
//
//   M  = mask(C·Bᵀ · exp(a_i - a_j) · d_j)
//   yᵀ = Sᵀ·Cᵀ·exp(a) + xᵀ·Mᵀ
//   Sᵀ = exp(a_last)·Sᵀ + (weight·x)ᵀ·B
//
// A block takes two units that share B and C. One warpgroup does what needs no state, a tile ahead: it brings
// B and C, and makes the decays and M. Each of the others holds a unit's Sᵀ in accumulators.
#pragma once

#include "kassay/device/kernels/ssm/panels.h"
#include "kassay/device/kernels/ssm/scan.h"
#include "kassay/device/kernels/warpgroups.h"

#ifdef KASSAY_TARGET_CUDA

namespace kassay::kernels::ssm::hopper {

inline constexpr int kScanUnits = 2, kScanThreads = (kScanUnits + 1) * kGroupThreads;

struct ScanTiles {
  // A tile is being copied, being mixed, or being scanned.
  static constexpr int kStages = 3;

  struct Projections {
    Panel b[kPanels], c[kPanels];
  } projections[kStages];
  Panel mixing[2][kScanUnits];
  struct Tokens {
    Panel x, gate;  // z, and then y
  } tokens[2][kScanUnits];
  struct Steps : Decays {
    float carried[kTokens];  // exp(a)
  } steps[kStages][kScanUnits];
};

// A group's way through the tiles of a piece.
struct ScanTurn {
  Index token, end;
  int stage = 0, parity = 0;

  [[nodiscard]] __device__ int tokens() const { return part(end, token, kTokens); }
  [[nodiscard]] __device__ ScanTurn next() const {
    return {token + kTokens, end, stage + 1 == ScanTiles::kStages ? 0 : stage + 1, parity ^ 1};
  }

  [[nodiscard]] __device__ wgmma::Barrier<2> mixed(int unit) const {
    return {4 + kScanUnits * parity + unit};
  }
  // The mixer meets it two tiles later.
  [[nodiscard]] __device__ wgmma::Barrier<2> scanned(int unit) const {
    return {8 + kScanUnits * parity + unit};
  }
};

__device__ __forceinline__ void sync_group(int group) { wgmma::Barrier<1>{1 + group}.meet(); }

// The first waves have the least of the triangle, so each of them makes one unit's decays.
template <class T>
class Mixer {
 public:
  __device__ __forceinline__ Mixer(const Scan<T>& in, const ScanPlace& place, ScanTiles& shared)
      : in_(in),
        place_(place),
        shared_(shared),
        steps_(in.steps, place.head, place.end),
        wave_(shuffle(wave_in_group(), 0)) {}

  __device__ __forceinline__ void run() {
    ScanTurn turn{place_.begin, place_.end};
    start_copy(turn);
    if (wave_ < place_.units) steps_.fetch(turn.token);
    clear_upper_blocks();
    finish_copy(turn);
    for (; turn.token < turn.end; turn = turn.next()) {
      if (wave_ < place_.units) steps_.fetch(turn.token + kTokens);
      sync_group(kScanUnits);
      const ScanTiles::Projections& tile = shared_.projections[turn.stage];
      Sums scores = start_scores<T>(tile.c, tile.b);
      for (int unit = 0; unit < place_.units && turn.token >= place_.begin + 2 * kTokens; ++unit)
        turn.scanned(unit).meet();
      start_copy(turn.next());
      wgmma::wait();
      scores.pin();
      place_.units == 1 ? mix<1>(scores, turn) : mix<kScanUnits>(scores, turn);
      finish_copy(turn.next());
      for (int unit = 0; unit < place_.units; ++unit) turn.mixed(unit).pass();
    }
  }

 private:
  __device__ __forceinline__ void start_copy(ScanTurn turn) const {
    if (turn.token >= turn.end) return;
    ScanTiles::Projections& to = shared_.projections[turn.stage];
#pragma unroll
    for (int k = 0; k < kPanels; ++k) {
      copy(to.b[k], in_.b, {turn.token, turn.end, place_.group, k * kSide});
      copy(to.c[k], in_.c, {turn.token, turn.end, place_.group, k * kSide});
    }
    commit_copies();
  }

  // After the next barrier, products may read the tile and what this thread has mixed.
  __device__ __forceinline__ void finish_copy(ScanTurn turn) const {
    if (wave_ < place_.units && turn.token < turn.end) {
      ScanTiles::Steps& steps = shared_.steps[turn.stage][wave_];
      steps_.prepare(steps, turn.tokens());
      for (int i = lane_id(); i < kTokens; i += kWaveSize) steps.carried[i] = fast_exp(steps.decay[i]);
    }
    wait_copies();
    wgmma::publish_shared();
  }

  __device__ __forceinline__ void clear_upper_blocks() const {
    for (int step = wave_ + 1; step < kSteps; ++step) {
      for (auto& both : shared_.mixing) {
        for (Panel& panel : both) panel.store(step, {});
      }
    }
  }

  // The last wave's chain is the longest of the block, so each step has both units in flight.
  template <int kUnits>
  __device__ __forceinline__ void mix(const Sums& scores, ScanTurn turn) const {
    const ScanTiles::Steps* steps = shared_.steps[turn.stage];
    float own[kUnits][2];
#pragma unroll
    for (int i = 0; i < 2 * kUnits; ++i) own[i / 2][i % 2] = steps[i / 2].decay[Sums::row(i % 2)];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step > wave_) break;
      uint4 blocks[kUnits];
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        const Floats8 decay = by_column(steps[unit].decay, step), d = by_column(steps[unit].step, step);
        blocks[unit] = operand<T>(step, [&](int i) {
          const int half = Sums::half(i);
          return mixed(scores.x[i], Sums::row(half), Sums::column(i), own[unit][half], decay.x[i % kPack],
                       d.x[i % kPack]);
        });
      }
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) shared_.mixing[turn.parity][unit].store(step, blocks[unit]);
    }
  }

  const Scan<T>& in_;
  const ScanPlace& place_;
  ScanTiles& shared_;
  HeadSteps steps_;
  int wave_;
};

// Each wave has 16 columns of the state and of y. To copy, it has 16 tokens.
template <class T>
class Scanner {
 public:
  __device__ __forceinline__ Scanner(const Scan<T>& in, const ScanPlace& place, ScanTiles& shared, int unit)
      : in_(in), place_(place), shared_(shared), unit_(unit), skip_(in.readout.skip.load(0, place.head)) {}

  __device__ __forceinline__ void run() {
    ScanTurn turn{place_.begin, place_.end};
    start_copy(shared_.tokens[0][unit_], turn.token);
    start_copy(shared_.tokens[1][unit_], turn.token + kTokens);
    const auto walk = [&](const StatePlace& where, auto visit) {
      state_.visit_runs<1>(where, static_cast<int>(in_.b.shape[2]), part(in_.x.shape[2], place_.p, kColumns),
                           [&](float* element, Index at) { visit(*element, at); });
    };
    place_.load_state(in_, walk);
    wait_copies<1>();
    sync_group(unit_);
    for (; turn.token < turn.end; turn = turn.next()) {
      ScanTiles::Tokens& own = shared_.tokens[turn.parity][unit_];
      advance(turn, own);
      wait_copies();
      sync_group(unit_);
      store_own_rows<true>(own.gate, in_.readout.y, corner(turn.token));
      start_copy(own, turn.token + 2 * kTokens);
    }
    if (place_.is_last && has_packed_final()) return store_in_packs();
    place_.store_state(in_, walk);
  }

 private:
  [[nodiscard]] __device__ bool has_packed_final() const {
    const Floats<4>& to = in_.final;
    return to.dtype != KASSAY_F32 && is_aligned(to.data, 16) &&
           (to.stride[0] | to.stride[1] | (to.stride[3] == 1 ? to.stride[2] : to.stride[3])) % kPack == 0;
  }

  // A thread's own elements would fill half a sector at best. Short sequences spend most of their time here.
  __device__ __forceinline__ void store_in_packs() const {
    const Floats<4>& to = in_.final;
    const bool by_rows = to.stride[3] == 1;
#pragma unroll
    for (int k = 0; k < kPanels; ++k) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        Panel& staged = shared_.tokens[k][unit_].x;
        const uint4 rounded = rounded_state(k * kSteps + step);
        by_rows ? staged.store_transposed(step, rounded) : staged.store(step, rounded);
      }
    }
    sync_group(unit_);
    const Index rows = to.shape[2], columns = to.shape[3];
    const View<T, 3> lines{static_cast<T*>(to.data) + to.offset(place_.sequence, place_.head),
                           {by_rows ? rows : columns, 1, by_rows ? columns : rows},
                           {by_rows ? to.stride[2] : to.stride[3], 0, 1}};
#pragma unroll 1
    for (int k = 0; k < kPanels; ++k) {
      store_own_rows<false>(
          shared_.tokens[k][unit_].x, lines,
          by_rows ? Corner{k * kSide, rows, 0, place_.p} : Corner{place_.p, columns, 0, k * kSide});
    }
  }

  [[nodiscard]] __device__ __forceinline__ uint4 rounded_state(int step) const {
    return operand<T>(step % kSteps, [&](int i) { return state_.panels[step / kSteps].x[i]; });
  }

  [[nodiscard]] __device__ Corner corner(Index token) const {
    return {token, place_.end, place_.head, place_.p};
  }
  [[nodiscard]] __device__ bool is_gated() const { return in_.readout.z.data != nullptr; }

  __device__ __forceinline__ void start_copy(ScanTiles::Tokens& to, Index token) const {
    if (token < place_.end) {
      copy(to.x, in_.x, corner(token));
      if (is_gated()) copy(to.gate, in_.readout.z, corner(token));
    }
    commit_copies();
  }

  // Moves the state over a tile of tokens, and leaves their y in place of z.
  __device__ __forceinline__ void advance(ScanTurn turn, ScanTiles::Tokens& own) {
    const ScanTiles::Projections& tile = shared_.projections[turn.stage];
    const ScanTiles::Steps& steps = shared_.steps[turn.stage][unit_];
    uint4 rounded[kPanels * kSteps];
#pragma unroll
    for (int i = 0; i < kPanels * kSteps; ++i) rounded[i] = rounded_state(i);
    Sums y{};
    y.pin();
    turn.mixed(unit_).meet();
    wgmma::begin();
#pragma unroll
    for (int i = 0; i < kPanels * kSteps; ++i)
      wgmma::add_product_by_columns<T>(y, rounded[i], tile.c[i / kSteps].columns(i % kSteps));
    wgmma::commit();
    state_.start_adding<T>(own.x, tile.b, steps, turn.tokens());
    wgmma::commit();
    wgmma::wait<1>();
    y.pin();

    uint4 x[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      x[step] = own.x.load_transposed(step);
      const Floats8 carried = by_column(steps.carried, step);
#pragma unroll
      for (int e = 0; e < kPack; ++e) y.x[kPack * step + e] *= carried.x[e];
    }
    y.pin();
    wgmma::begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      wgmma::add_product_by_columns<T>(y, x[step], shared_.mixing[turn.parity][unit_].columns(step));
    wgmma::finish();
    y.pin();
    state_.pin();
    turn.scanned(unit_).pass(turn.token + 2 * kTokens < turn.end);
    if (is_gated()) {
      read_out<true>(y, x, own.gate);
    } else {
      read_out<false>(y, x, own.gate);
    }
  }

  template <bool kGated>
  __device__ __forceinline__ void read_out(const Sums& y, const uint4 (&x)[kSteps], Panel& gate) const {
    uint4 z[kSteps] = {};
#pragma unroll
    for (int step = 0; step < kSteps && kGated; ++step) z[step] = gate.load_transposed(step);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Floats8 skipped = unpacked<T>(x[step]), gates = unpacked<T>(z[step]);
      gate.store_transposed(step, operand<T>(step, [&](int i) {
                              const float sum = fmaf(skip_, skipped.x[i % kPack], y.x[i]);
                              return kGated ? sum * Silu{}(gates.x[i % kPack]) : sum;
                            }));
    }
  }

  const Scan<T>& in_;
  const ScanPlace& place_;
  ScanTiles& shared_;
  int unit_;
  float skip_;
  State state_;
};

template <class T>
__global__ void __launch_bounds__(wgmma::block_bound(kScanThreads), 1) scan([[maybe_unused]] Scan<T> in) {
#ifdef KASSAY_HAS_WGMMA
  await_earlier_kernels();
  const int group = warpgroup();
  const ScanPlace place(in, group < kScanUnits ? group : wave_in_group() % kScanUnits);
  if (place.is_idle()) return;
  ScanTiles& shared = wgmma::aligned_shared<ScanTiles>();
  // Each thread starts with 168 registers.
  if (group == kScanUnits) {
    wgmma::give_up_registers<104>();
    Mixer<T>(in, place, shared).run();
  } else {
    wgmma::take_registers<200>();
    if (group < place.units) Scanner<T>(in, place, shared, group).run();
  }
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
