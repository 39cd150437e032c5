// Which of the three builds this is, and the constants that follow.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kassay/device/plugin.h"

#if defined(KASSAY_EMULATE_GFX942) || defined(KASSAY_EMULATE_SM_90)
#define KASSAY_TARGET_EMULATOR 1
#include "kassay/device/emulator/vocabulary.h"
#elif defined(__HIP__)
#define KASSAY_TARGET_HIP 1
#include <hip/hip_runtime.h>
#elif defined(__CUDACC__)
#define KASSAY_TARGET_CUDA 1
#include <cuda_runtime.h>
#else
#error "Build with nvcc, as HIP, or with -DKASSAY_EMULATE_GFX942 or -DKASSAY_EMULATE_SM_90"
#endif

#if defined(__HIP_DEVICE_COMPILE__) && !defined(__GFX9__)
#error "The HIP build needs 64-lane waves and MFMA: gfx90a, gfx942 or gfx950"
#endif

#if defined(KASSAY_TARGET_HIP) && HIP_VERSION_MAJOR < 6
// HIP 5's fences call a function that newer device libraries lack.
#define __threadfence_block() __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup")
#define __threadfence() __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent")
#define __threadfence_system() __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "")
#define __syncthreads()                                                                 \
  (__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"), __builtin_amdgcn_s_barrier(), \
   __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"))
#endif

namespace kassay::gpu {

#if defined(KASSAY_EMULATE_GFX942)
inline constexpr kassay_platform kPlatform = KASSAY_PLATFORM_EMU_GFX942;
#elif defined(KASSAY_EMULATE_SM_90)
inline constexpr kassay_platform kPlatform = KASSAY_PLATFORM_EMU_SM_90;
#elif defined(KASSAY_TARGET_HIP)
inline constexpr kassay_platform kPlatform = KASSAY_PLATFORM_HIP;
#else
inline constexpr kassay_platform kPlatform = KASSAY_PLATFORM_CUDA;
#endif

inline constexpr bool kAmd = kPlatform == KASSAY_PLATFORM_HIP || kPlatform == KASSAY_PLATFORM_EMU_GFX942;
inline constexpr bool kEmulated = kPlatform != KASSAY_PLATFORM_HIP && kPlatform != KASSAY_PLATFORM_CUDA;
inline constexpr int kWaveSize = kAmd ? 64 : 32;

template <class To, class From>
__host__ __device__ __forceinline__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

__host__ __device__ __forceinline__ bool is_aligned(const void* address, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

// Marks an access that faults on a chip unless it is aligned, so that the emulator faults too.
__device__ __forceinline__ void expect_aligned([[maybe_unused]] const void* address,
                                               [[maybe_unused]] std::size_t bytes) {
#ifdef KASSAY_TARGET_EMULATOR
  if (!is_aligned(address, bytes)) emu::fault_misaligned(address, bytes);
#endif
}

}  // namespace kassay::gpu
