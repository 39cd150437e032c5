// What is quantised: x itself, silu(gate) · up, or an RMSNorm. A block works on one row at a time.
#pragma once

#include "kassay/device/kernels/activation/functions.h"
#include "kassay/device/kernels/any_matrix.h"

namespace kassay::kernels::quant {

// Neighbouring elements of one thread. There are two ways to get them:
// - values(row, at, count) takes any tensors, and gives zeros past `count`. It comes between begin_row() and
//   end_run().
// - values.hold(row, runs) fills all of a thread's runs at once, from aligned tensors of 16 bits.
inline constexpr int kRun = 8, kHeldRun = 16;
using Floats = Pack<float, kRun>;

struct HeldRun {
  int at;
  bool owned;
  int read_at;  // A run past the end reads the last one again: without branches all loads fly at once.
  Pack<float, kHeldRun> z;
};

// The bits come apart from their conversion, whose branch would wait for them.
template <int kRuns>
using HeldBits = Pack<Pack<std::uint32_t, kHeldRun / 2>, kRuns>;

template <int kRuns>
__device__ __forceinline__ HeldBits<kRuns> load_bits(const AnyMatrix& x, std::int64_t row,
                                                     const HeldRun (&runs)[kRuns], int first_column = 0) {
  const F16* from = static_cast<const F16*>(x.data) + (row * x.stride + first_column);
  HeldBits<kRuns> bits;
#pragma unroll
  for (int k = 0; k < kRuns; ++k)
    bits.x[k] = load_pack<kHeldRun / 2>(reinterpret_cast<const std::uint32_t*>(from + runs[k].read_at));
  return bits;
}

// z = combine(z, the element of `bits`), for each element of each run.
template <int kRuns, class Combine>
__device__ __forceinline__ void take_in(HeldRun (&runs)[kRuns], kassay_dtype dtype,
                                        const HeldBits<kRuns>& bits, Combine combine) {
  const auto each = [&]<class T>(T) {
#pragma unroll
    for (int pair = 0; pair < kRuns * kHeldRun / 2; ++pair) {
      const int k = pair / (kHeldRun / 2), i = pair % (kHeldRun / 2);
      const Pack<float, 2> two = to_float(bit_cast<Pack<T, 2>>(bits.x[k].x[i]));
      runs[k].z.x[2 * i] = combine(runs[k].z.x[2 * i], two.x[0]);
      runs[k].z.x[2 * i + 1] = combine(runs[k].z.x[2 * i + 1], two.x[1]);
    }
  };
  if (dtype == KASSAY_F16) {
    each(F16{});
  } else {
    each(Bf16{});
  }
}

struct Replace {
  __device__ float operator()(float /*old*/, float x) const { return x; }
};

// For values that need no pass over the row, and write nothing.
struct Elementwise {
  static constexpr int kLargestBlock = 128;
  static constexpr bool kNeedsWholeRow = false, kInexact = false;

  AnyMatrix x;

  // Every thread of the block calls it.
  __device__ void begin_row(std::int64_t /*row*/) {}
  // Once for each run, when nothing will read its inputs again.
  __device__ void end_run(std::int64_t /*row*/, int /*at*/, int /*count*/) const {}
};

struct Plain : Elementwise {
  static constexpr int kHeldRuns = 2;

  __device__ Floats operator()(std::int64_t row, int at, int count) const {
    return x.load<kRun>(row, at, count);
  }

  __device__ __forceinline__ void hold(std::int64_t row, HeldRun (&runs)[kHeldRuns]) const {
    take_in(runs, x.dtype, load_bits(x, row, runs), Replace{});
  }
};

struct Gated : Elementwise {
  static constexpr int kHeldRuns = 1;

  int n;

  __device__ Floats operator()(std::int64_t row, int at, int count) const {
    const Floats gate = x.load<kRun>(row, at, count);
    Floats z = x.load<kRun>(row, n + at, count);
#pragma unroll
    for (int i = 0; i < kRun; ++i) z.x[i] *= Silu{}(gate.x[i]);
    return z;
  }

  __device__ __forceinline__ void hold(std::int64_t row, HeldRun (&runs)[kHeldRuns]) const {
    const auto gate_bits = load_bits(x, row, runs), up_bits = load_bits(x, row, runs, n);
    take_in(runs, x.dtype, gate_bits, [](float, float gate) { return Silu{}(gate); });
    take_in(runs, x.dtype, up_bits, [](float gate, float up) { return gate * up; });
  }
};

struct Normalised {
  static constexpr int kHeldRuns = 2, kLargestBlock = 2048 / kHeldRuns;
  static constexpr bool kNeedsWholeRow = true, kInexact = true;

  AnyMatrix x, weight, residual, residual_out;
  int n;
  float inverse_n, eps, weight_offset;
  std::int64_t rows_ahead, prefetching_rows;
  float r;  // of the row

  [[nodiscard]] __device__ Floats sum(std::int64_t row, int at, int count) const {
    Floats v = x.load<kRun>(row, at, count);
    if (residual.data == nullptr) return v;
    const Floats more = residual.load<kRun>(row, at, count);
#pragma unroll
    for (int i = 0; i < kRun; ++i) v.x[i] += more.x[i];
    return v;
  }

  __device__ void begin_row(std::int64_t row) {
    float squares = 0;
    for (int at = static_cast<int>(threadIdx.x) * kRun; at < n; at += static_cast<int>(blockDim.x) * kRun) {
      const Floats v = sum(row, at, n - at);
#pragma unroll
      for (const float element : v.x) squares = fmaf(element, element, squares);
    }
    r = rsqrtf(fmaf(block_sum(squares), inverse_n, eps));
  }

  __device__ Floats operator()(std::int64_t row, int at, int count) const {
    const Floats gain = weight.load<kRun>(0, at, count);
    Floats z = sum(row, at, count);
#pragma unroll
    for (int i = 0; i < kRun; ++i) z.x[i] = z.x[i] * r * (gain.x[i] + weight_offset);
    return z;
  }

  __device__ void end_run(std::int64_t row, int at, int count) const {
    if (residual_out.data != nullptr) residual_out.store(row, at, sum(row, at, count), count);
  }

  __device__ __forceinline__ void hold(std::int64_t row, HeldRun (&runs)[kHeldRuns]) const {
    const auto bits = load_bits(x, row, runs);
    if (residual.data == nullptr) {
      // With one input a block is loading for too little of its life to keep memory busy.
      const int at = static_cast<int>(threadIdx.x) * kHeldRuns * kHeldRun;
      if (row < prefetching_rows && at < n)
        prefetch(static_cast<const F16*>(x.data) + ((row + rows_ahead) * x.stride + at));
      take_in(runs, x.dtype, bits, Replace{});
    } else {
      const auto residual_bits = load_bits(residual, row, runs);
      take_in(runs, x.dtype, bits, Replace{});
      take_in(runs, x.dtype, residual_bits, Sum{});
#pragma unroll
      for (const HeldRun& run : runs) {
        if (residual_out.data != nullptr && run.owned) residual_out.store(row, run.at, run.z, Whole{});
      }
    }
    // They arrive during the sum. If the weight is f32 they are not used.
    const auto weight_bits = load_bits(weight, 0, runs);

    float squares = 0;
#pragma unroll
    for (const HeldRun& run : runs) {
      float of_run = 0;
#pragma unroll
      for (const float element : run.z.x) of_run = fmaf(element, element, of_run);
      squares += run.owned ? of_run : 0.0F;
    }
    const float factor = rsqrtf(fmaf(block_sum(squares), inverse_n, eps));
    const auto weigh = [&](float v, float gain) { return v * factor * (gain + weight_offset); };
    if (weight.dtype == KASSAY_F32) {
#pragma unroll
      for (HeldRun& run : runs) {
        const auto gains = load_pack<kHeldRun>(static_cast<const float*>(weight.data) + run.read_at);
#pragma unroll
        for (int i = 0; i < kHeldRun; ++i) run.z.x[i] = weigh(run.z.x[i], gains.x[i]);
      }
    } else if (weight_offset == 0) {
      take_in(runs, weight.dtype, weight_bits, [&](float v, float gain) { return v * factor * gain; });
    } else {
      take_in(runs, weight.dtype, weight_bits, weigh);
    }
  }
};

inline Normalised normalised(const kassay_call* call) {
  const std::int64_t m = tensor(call, "x").shape[0], n = tensor(call, "x").shape[1];
  constexpr int kElementsAhead = 16384;  // on each multiprocessor: half of what it holds
  const std::int64_t rows_ahead = std::int64_t{multiprocessor_count()} * kElementsAhead / n;
  return {.x = any_matrix(call, "x"),
          .weight = any_matrix(call, "weight"),
          .residual = any_matrix(call, "residual"),
          .residual_out = any_matrix(call, "residual_out"),
          .n = static_cast<int>(n),
          .inverse_n = 1.0F / static_cast<float>(n),
          .eps = static_cast<float>(parameter(call, "eps")),
          .weight_offset = static_cast<float>(parameter(call, "weight_offset")),
          .rows_ahead = rows_ahead,
          .prefetching_rows = m - rows_ahead,
          .r = 0};
}

}  // namespace kassay::kernels::quant
