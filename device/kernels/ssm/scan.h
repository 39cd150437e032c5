// What the kernels of the whole scan share: their arguments, and the decays of a tile of tokens.
#pragma once

#include "kassay/device/kernels/ssm/schedule.h"

namespace kassay::kernels::ssm {

template <class T>
struct Scan {
  View<const T, 3> x, b, c;
  View<const std::int32_t, 1> cu_seqlens;
  StepSizes steps;
  Floats<4> initial, final;
  Readout<T> readout;
  float* partial = nullptr;
  int first_row = 0;
  int block_units = 1;
  // The grid begins with `listed` pieces of the schedule. With none there is no schedule.
  int listed = 0;
  const Schedule* schedule = nullptr;
  Floats<4> handed{};  // the state after each of its parts
};

// A unit of the scan: 64 columns of one head of one piece. A short sequence is its own piece. A block's units
// are of one group, and this is its number `own`, or else its last.
struct ScanPlace {
  template <class T>
  __device__ ScanPlace(const Scan<T>& in, int own) {
    const int across = ceil_div(static_cast<int>(in.x.shape[2]), kColumns),
              heads = static_cast<int>(in.x.shape[1]) / static_cast<int>(in.b.shape[1]);
    BlockDigits digits;
    const int first = digits.next(ceil_div(heads * across, in.block_units)) * in.block_units;
    units = lesser(heads * across - first, in.block_units);
    const int unit = first + lesser(own, units - 1);
    group = digits.next(in.b.shape[1]);
    p = unit % across * kColumns;
    head = group * heads + unit / across;
    Piece piece{static_cast<int>(digits.last() - in.listed), 0, 0, -1, true};
    if (piece.sequence < 0) {
      piece = in.schedule->pieces[digits.last()];
    } else {
      piece.begin = *in.cu_seqlens.at(piece.sequence);
      piece.end = *in.cu_seqlens.at(piece.sequence + 1);
      if (in.listed > 0 && piece.end - piece.begin > in.schedule->long_above) piece.sequence = -1;
    }
    sequence = piece.sequence;
    entry = piece.entry;
    is_last = piece.is_last;
    begin = piece.begin;
    end = piece.end;
  }

  [[nodiscard]] __device__ bool is_idle() const { return sequence < 0; }

  // These two take walk(place, visit), which calls visit(element, offset) for each element of the state. They
  // choose the dtype outside the walk, so that its loads do not wait for one another.
  template <class T, class Walk>
  __device__ __forceinline__ void load_state(const Scan<T>& in, Walk walk) const {
    const StatePlace from = entry < 0 ? state_at(in.initial, sequence, head, in.first_row, p)
                                      : state_at(in.handed, entry, head, in.first_row, p);
    if (from.data == nullptr) return;
    if (from.is_f32) {
      walk(from, [&](float& value, Index at) { value = static_cast<const float*>(from.data)[at]; });
    } else {
      walk(from, [&](float& value, Index at) { value = to_float(static_cast<const T*>(from.data)[at]); });
    }
  }

  template <class T, class Walk>
  __device__ __forceinline__ void store_state(const Scan<T>& in, Walk walk) const {
    if (!is_last) return;
    const StatePlace to = state_at(in.final, sequence, head, in.first_row, p);
    if (to.is_f32) {
      walk(to, [&](float value, Index at) { static_cast<float*>(to.data)[at] = value; });
    } else {
      walk(to, [&](float value, Index at) { static_cast<T*>(to.data)[at] = from_float<T>(value); });
    }
  }

  int p, head, group, sequence, entry;
  int units;  // of the block
  bool is_last;
  Index begin, end;
};

// One head's steps, a tile of tokens at a time. A wave uses it as one.
class HeadSteps {
 public:
  __device__ HeadSteps(const StepSizes& steps, int head, Index end)
      : steps_(steps), head_(head), end_(end), a_(steps.a.load(0, head)), bias_(steps.bias.load(0, head)) {}

  // Starts to load dt. It stays as bits, because converting it would wait for the load.
  __device__ __forceinline__ void fetch(Index token) {
    const int first = lane_id() * kEach, count = part(end_, token, kTokens) - first;
    const Index at = steps_.dt.offset(token + first, head_), stride = steps_.dt.stride[0];
    const auto load = [&](const auto* dt) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        dt_[i] = i < count ? dt[at + i * stride] : 0;
      }
    };
    if (steps_.dt.dtype == KASSAY_F32) {
      load(static_cast<const std::uint32_t*>(steps_.dt.data));
    } else {
      load(static_cast<const std::uint16_t*>(steps_.dt.data));
    }
  }

  // From the dt that was fetched last.
  __device__ __forceinline__ void prepare(Decays& decays, int tokens) const {
    const int first = lane_id() * kEach;
    Pack<float, kEach> d;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const float step = steps_.of_biased(steps_.dt.value_of(dt_[i]) + bias_);
      d.x[i] = first + i < tokens ? step : 0;
    }
    Pack<float, kEach> decay = running_sum(d), weight;
#pragma unroll
    for (float& value : decay.x) value *= a_;
    store_pack(decays.decay + first, decay);
    store_pack(decays.step + first, d);
    sync_wave();
    const float last = decays.decay[tokens - 1];
#pragma unroll
    for (int i = 0; i < kEach; ++i) weight.x[i] = fast_exp(fminf(last - decays.decay[first + i], 0)) * d.x[i];
    store_pack(decays.weight + first, weight);
  }

 private:
  static constexpr int kEach = kTokens / kWaveSize;

  const StepSizes& steps_;
  int head_;
  Index end_;
  float a_, bias_;
  std::uint32_t dt_[kEach] = {};
};

// Element (i, j) of the mixing matrix.
__device__ __forceinline__ float mixed(float score, int i, int j, float decay_i, float decay_j,
                                       float step_j) {
  // A parallel running sum can rise by a rounding.
  const float weight = fast_exp(fminf(decay_i - decay_j, 0)) * step_j;
  return j <= i ? score * weight : 0;
}

}  // namespace kassay::kernels::ssm
