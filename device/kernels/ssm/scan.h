// What the two kernels of the whole scan share: their arguments, and the decays of a tile of tokens.
#pragma once

#include "kassay/device/kernels/ssm/tiles.h"

namespace kassay::kernels::ssm {

template <class T>
struct Scan {
  View<const T, 3> x, b, c;
  View<const std::int32_t, 1> cu_seqlens;
  StepSizes steps;
  Floats<4> initial, final;
  Readout<T> readout;
  float* partial;
  int first_row;
};

// A block's part of the scan: 64 columns of one head of one sequence.
struct ScanPlace {
  template <class T>
  __device__ explicit ScanPlace(const Scan<T>& in) {
    BlockDigits digits;
    p = digits.next(ceil_div(in.x.shape[2], kColumns)) * kColumns;
    head = digits.next(in.x.shape[1]);
    group = head / static_cast<int>(in.x.shape[1] / in.b.shape[1]);
    sequence = digits.last();
    begin = *in.cu_seqlens.at(sequence);
    end = *in.cu_seqlens.at(sequence + 1);
  }

  int p, head, group;
  Index sequence, begin, end;
};

// One head's steps, a tile of tokens at a time. A wave uses it as one.
class HeadSteps {
 public:
  __device__ HeadSteps(const StepSizes& steps, const ScanPlace& place)
      : steps_(steps),
        place_(place),
        a_(steps.a.load(0, place.head)),
        bias_(steps.bias.load(0, place.head)) {}

  // Starts to load dt. It stays as bits, because converting it would wait for the load.
  __device__ __forceinline__ void fetch(Index token) {
    token += lane_id() * kEach;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const Index at = steps_.dt.offset(token + i, place_.head);
      if (token + i >= place_.end) continue;
      dt_[i] = steps_.dt.dtype == KASSAY_F32 ? static_cast<const std::uint32_t*>(steps_.dt.data)[at]
                                             : static_cast<const std::uint16_t*>(steps_.dt.data)[at];
    }
  }

  // From the dt that was fetched last.
  __device__ __forceinline__ void prepare(Decays& decays, int tokens) const {
    const int first = lane_id() * kEach;
    Pack<float, kEach> d;
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      d.x[i] = first + i < tokens ? steps_.of_biased(value_of(dt_[i]) + bias_) : 0;
    const Pack<float, kEach> sum = running_sum(d);
#pragma unroll
    for (int i = 0; i < kEach; ++i) decays.decay[first + i] = a_ * sum.x[i];
    sync_wave();
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      decays.step[first + i] = d.x[i];
      decays.weight[first + i] =
          fast_exp(fminf(decays.decay[tokens - 1] - decays.decay[first + i], 0)) * d.x[i];
    }
  }

 private:
  static constexpr int kEach = kTokens / kWaveSize;

  [[nodiscard]] __device__ __forceinline__ float value_of(std::uint32_t bits) const {
    const auto half = static_cast<std::uint16_t>(bits);
    if (steps_.dt.dtype == KASSAY_F32) return bit_cast<float>(bits);
    return steps_.dt.dtype == KASSAY_F16 ? to_float(F16{half}) : to_float(Bf16{half});
  }

  const StepSizes& steps_;
  const ScanPlace& place_;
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
