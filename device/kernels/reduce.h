// Sums and maxima over a wave or a block. Every thread takes part, and gets the same bits.
#pragma once

#include "kassay/device/portable.h"

namespace kassay::kernels {

using namespace gpu;  // NOLINT(google-build-using-namespace): kernels are written in its words.

struct Sum {
  static constexpr float kIdentity = 0.0F;
  __device__ float operator()(float a, float b) const { return a + b; }
};

// NaN if either is, where fmaxf would drop it.
struct Max {
  static constexpr float kIdentity = -__builtin_huge_valf();
  __device__ float operator()(float a, float b) const {
#ifdef KASSAY_TARGET_CUDA
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || __builtin_isnan(a) ? a : b;
#endif
  }
};

// A softmax subtracts it. A row that has seen no key has a maximum of -Inf, and -Inf - -Inf is NaN.
__device__ __forceinline__ float base_of(float top) { return top == -INFINITY ? 0.0F : top; }

// Over each run of `width` lanes, a power of two.
__device__ __forceinline__ float wave_sum(float x, int width = kWaveSize) {
  return wave_reduce<Sum>(x, width);
}
__device__ __forceinline__ float wave_max(float x, int width = kWaveSize) {
  return wave_reduce<Max>(x, width);
}

struct Greatest {
  __device__ int operator()(int a, int b) const { return a < b ? b : a; }
};

__device__ __forceinline__ int largest_in_wave(int x) {
#ifdef KASSAY_TARGET_CUDA
  return __reduce_max_sync(~0U, x);
#else
  return wave_reduce<Greatest>(x);
#endif
}

// For a one-dimensional block of whole waves. It is a barrier, and may be called in a loop.
template <class Combine>
__device__ __forceinline__ float block_reduce(float x) {
  __shared__ float of_wave[1024 / kWaveSize];
  const int lane = lane_id();
  const int waves = static_cast<int>(blockDim.x / kWaveSize);
  x = wave_reduce<Combine>(x);
  if (lane == 0) of_wave[wave_id()] = x;
  __syncthreads();
  x = lane < waves ? of_wave[lane] : float{Combine::kIdentity};
  __syncthreads();
  return wave_reduce<Combine>(x);
}

__device__ __forceinline__ float block_sum(float x) { return block_reduce<Sum>(x); }
__device__ __forceinline__ float block_max(float x) { return block_reduce<Max>(x); }

}  // namespace kassay::kernels
