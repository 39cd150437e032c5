// The words that CUDA and HIP share, for a plain C++ compiler.
#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): kernels call these without std::.

#include <cstdint>
#include <type_traits>

#include "kassay/device/emulator/runtime.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the names are CUDA's.

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// A block runs from start to end on one thread, which runs no other block meanwhile.
#define __shared__ thread_local
#define __syncthreads() ::kassay::emu::meet_block(__FILE__, __LINE__)

namespace kassay::emu {

// Hidden, so that each library of kernels has its own.
__attribute__((visibility("hidden"))) inline const void* static_shared_anchor() {
  thread_local char anchor;
  return &anchor;
}

template <class T, class Update>
T atomic_update(T* address, Update update) {
  T before;
  T after;
  __atomic_load(address, &before, __ATOMIC_RELAXED);
  do {
    after = update(before);
  } while (!__atomic_compare_exchange(address, &before, &after, true, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED));
  return before;
}

template <class T>
struct alignas(2 * sizeof(T)) Vector2 {
  T x, y;
};

template <class T>
struct alignas(4 * sizeof(T)) Vector4 {
  T x, y, z, w;
};

}  // namespace kassay::emu

using dim3 = kassay::emu::Size;
using kassay::emu::blockDim;
using kassay::emu::blockIdx;
using kassay::emu::gridDim;
using kassay::emu::threadIdx;

using float2 = kassay::emu::Vector2<float>;
using float4 = kassay::emu::Vector4<float>;
using uint2 = kassay::emu::Vector2<unsigned>;
using uint4 = kassay::emu::Vector4<unsigned>;
using int2 = kassay::emu::Vector2<int>;
using int4 = kassay::emu::Vector4<int>;

inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

// Integers of one type only: CUDA and HIP differ on the rest.
template <class T>
std::enable_if_t<std::is_integral_v<T>, T> min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
std::enable_if_t<std::is_integral_v<T>, T> max(T a, T b) {
  return a < b ? b : a;
}

inline float rsqrtf(float x) noexcept { return static_cast<float>(1.0 / sqrt(static_cast<double>(x))); }
#define __expf(x) exp2f((x)*1.44269504F)
#define __logf(x) (log2f(x) * 0.693147181F)
inline float __fdividef(float a, float b) { return a * (1.0F / b); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }

template <class T>
T __ldg(const T* address) {
  return *address;
}

inline void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return kassay::emu::atomic_update(address, [=](T old) { return old + value; });
}
template <class T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return kassay::emu::atomic_update(address, [=](T old) { return max(old, value); });
}
template <class T>
T atomicMin(T* address, std::type_identity_t<T> value) {
  return kassay::emu::atomic_update(address, [=](T old) { return min(old, value); });
}
template <class T>
T atomicOr(T* address, std::type_identity_t<T> value) {
  return kassay::emu::atomic_update(address, [=](T old) { return old | value; });
}
template <class T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  return kassay::emu::atomic_update(address, [=](T /*old*/) { return value; });
}
template <class T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return kassay::emu::atomic_update(address, [=](T old) { return old == expected ? value : old; });
}

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
