// The loop of every activation: y = f(x), or y = f(first half of x) · second half.
#pragma once

#include <cstdint>

#include "kassay/device/kernels/activation/operands.h"

namespace kassay::kernels {

// The fastest of six choices on an H200: more packs cost registers, and occupancy matters more.
inline constexpr int kElementwiseThreads = 128;
inline constexpr int kPacksPerThread = 2;

// How results become stored elements: `prepare` runs once for each thread and gives the encoder.
template <class T>
struct RoundTo {
  using Stored = T;

  __device__ RoundTo prepare() const { return *this; }

  template <int N>
  __device__ Pack<T, N> operator()(const Pack<float, N>& values) const {
    return from_float<T>(values);
  }
};

template <class T>
struct Rows {
  T* data;
  std::int64_t stride;
};

template <class Function, bool kGated, class T, class Output>
struct Elementwise {
  using Stored = typename Output::Stored;
  static constexpr int N = kPackSize<T>;

  Rows<const T> x;
  Rows<Stored> y;
  std::int64_t m;
  std::int64_t n;
  Output output;

  template <class Encoder>
  __device__ __forceinline__ static Pack<Stored, N> evaluate(const Pack<T, N>& first,
                                                             const Pack<T, N>& second,
                                                             const Encoder& encode) {
    Pack<float, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values.x[i] = Function{}(to_float(first.x[i]));
      if constexpr (kGated) values.x[i] *= to_float(second.x[i]);
    }
    return encode(values);
  }

  // Columns [0, end) in aligned packs. All loads come before the first use, and so before any store.
  template <class Encoder>
  __device__ __forceinline__ void by_packs(const T* from, Stored* to, int end, const Encoder& encode) const {
    Pack<T, N> first[kPacksPerThread] = {};
    Pack<T, N> second[kPacksPerThread] = {};
#pragma unroll
    for (int k = 0; k < kPacksPerThread; ++k) {
      const int column = (k * blockDim.x + threadIdx.x) * N;
      if (column >= end) break;
      first[k] = load_pack<N>(from + column);
      if constexpr (kGated) second[k] = load_pack<N>(from + n + column);
    }
#pragma unroll
    for (int k = 0; k < kPacksPerThread; ++k) {
      const int column = (k * blockDim.x + threadIdx.x) * N;
      if (column >= end) break;
      store_pack(to + column, evaluate(first[k], second[k], encode));
    }
  }

  // Columns [begin, end) at any alignment, with neighbouring threads on neighbouring elements.
  template <class Encoder>
  __device__ __forceinline__ void by_elements(const T* from, Stored* to, int begin, int end,
                                              const Encoder& encode) const {
    const int step = blockDim.x;
#pragma unroll 1
    for (int column = begin + threadIdx.x; column < end; column += N * step) {
      Pack<T, N> first{};
      Pack<T, N> second{};
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (column + i * step >= end) continue;
        first.x[i] = from[column + i * step];
        if constexpr (kGated) second.x[i] = from[n + column + i * step];
      }
      const Pack<Stored, N> result = evaluate(first, second, encode);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (column + i * step < end) to[column + i * step] = result.x[i];
      }
    }
  }
};

// A block takes blockDim.y rows, and of each a tile of blockDim.x · kPacksPerThread packs.
template <class Function, bool kGated, class T, class Output>
__global__ void __launch_bounds__(kElementwiseThreads)
    activate(Elementwise<Function, kGated, T, Output> work) {
  using Work = decltype(work);
  const std::int64_t row = row_in_grid();
  if (row >= work.m) return;
  const int tile = blockDim.x * kPacksPerThread * Work::N;
  const std::int64_t first_column = std::int64_t{blockIdx.x} * tile;
  const int width = static_cast<int>(lesser(tile, work.n - first_column));
  const T* from = work.x.data + row * work.x.stride + first_column;
  auto* to = work.y.data + row * work.y.stride + first_column;

  const bool aligned =
      is_aligned(from, 16) && (!kGated || work.n % Work::N == 0) && is_aligned(to, Work::N * sizeof(*to));
  const int packed = aligned ? width & -Work::N : 0;
  const auto encode = work.output.prepare();
  work.by_packs(from, to, packed, encode);
  work.by_elements(from, to, packed, width, encode);
}

template <class Function, bool kGated, class T, class Output>
kassay_status launch_elementwise(const kassay_call* call, Output output) {
  using Work = Elementwise<Function, kGated, T, Output>;
  const auto x = view<const T, 2>(call, "x");
  const auto y = view<typename Work::Stored, 2>(call, "y");
  Work work{{x.data, x.stride[0]}, {y.data, y.stride[0]}, y.shape[0], y.shape[1], output};
  if (work.m == 0 || work.n == 0) return KASSAY_OK;
  if (!kGated && x.stride[0] == work.n && y.stride[0] == work.n) {
    // As one long row, dense tensors stay aligned whatever n is.
    work.n *= work.m;
    work.m = 1;
  }

  return launch_over_rows(call, activate<Function, kGated, T, Output>, kElementwiseThreads, work.m,
                          ceil_div(work.n, kPacksPerThread * Work::N), work);
}

inline kassay_status require_unit_inner_strides(const kassay_call* call, kassay_plan* /*plan*/) {
  for (int i = 0; i < call->input_count + call->output_count; ++i) {
    if (!has_unit_inner_stride(call->tensors[i])) return decline(call, "the inner stride is not 1");
  }
  return KASSAY_OK;
}

template <class Function, bool kGated>
kassay_status run_elementwise(const kassay_call* call) {
  if (kassay_find_tensor(call, "x") == nullptr || tensor(call, "x").dtype != tensor(call, "y").dtype) {
    return launch_over_packs(call, activate_any_form<Function, AnyMatrix>, halves_of(call, kGated),
                             any_matrix(call, "y"));
  }
  return dispatch<F16, Bf16, float>(call, tensor(call, "x").dtype, [&]<class T>(T) {
    return launch_elementwise<Function, kGated, T>(call, RoundTo<T>{});
  });
}

inline kassay_kernel activation_kernel(const char* op, kassay_status (*run)(const kassay_call*),
                                       std::uint32_t flags = 0) {
  return {.op = op,
          .run = run,
          .plan = require_unit_inner_strides,
          .convention = "round-once",
          .flags = flags | KASSAY_CAPTURABLE | KASSAY_F32_INPUT | KASSAY_GATE_AND_UP};
}

}  // namespace kassay::kernels
