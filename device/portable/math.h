// The chips' one-instruction functions: 1 or 2 ULP, with subnormal inputs and results flushed to zero.
// CUDA's log2 has instead an absolute error of 2^-22 near 1.
#pragma once

#include "kassay/device/portable/target.h"

namespace kassay::gpu {

inline constexpr float kLog2E = 1.44269504088896341F;
inline constexpr float kLn2 = 0.693147180559945309F;

#if defined(KASSAY_TARGET_CUDA)

__device__ __forceinline__ float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float fast_rcp(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float fast_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#elif defined(KASSAY_TARGET_HIP)

__device__ __forceinline__ float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
__device__ __forceinline__ float fast_log2(float x) { return __builtin_amdgcn_logf(x); }
__device__ __forceinline__ float fast_rcp(float x) { return __builtin_amdgcn_rcpf(x); }
__device__ __forceinline__ float fast_rsqrt(float x) { return __builtin_amdgcn_rsqf(x); }

#else

inline float flush_subnormal(float x) { return fabsf(x) < 0x1p-126F ? copysignf(0.0F, x) : x; }

inline float fast_exp2(float x) { return x < -126.0F ? 0.0F : exp2f(x); }
inline float fast_log2(float x) { return log2f(flush_subnormal(x)); }
inline float fast_rcp(float x) { return flush_subnormal(1.0F / flush_subnormal(x)); }
inline float fast_rsqrt(float x) { return rsqrtf(flush_subnormal(x)); }

#endif

// Clamps to [-limit, limit]. Unlike fminf and fmaxf it lets NaN through.
__device__ __forceinline__ float clamp_magnitude(float x, float limit) {
#ifdef KASSAY_TARGET_CUDA
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(-limit));
  return x;
#else
  return fabsf(x) > limit ? copysignf(limit, x) : x;
#endif
}

}  // namespace kassay::gpu
