// Dynamic shared memory, asynchronous copies, and signalling between devices.
#pragma once

#include "kassay/device/portable/target.h"

namespace kassay::gpu {

// In place of `extern __shared__`. Aligned to 16 bytes.
template <class T = unsigned char>
__device__ __forceinline__ T* dynamic_shared() {
#ifdef KASSAY_TARGET_EMULATOR
  return static_cast<T*>(emu::dynamic_shared_memory);
#else
  extern __shared__ uint4 dynamic_shared_memory[];
  return reinterpret_cast<T*>(dynamic_shared_memory);
#endif
}

// Starts a copy of 16 aligned bytes from global to shared memory, or of zeros if not `valid`.
// On AMD it is an ordinary copy.
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool valid = true) {
#ifdef KASSAY_TARGET_CUDA
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(global),
               "r"(valid ? 16 : 0)
               : "memory");
#else
  expect_aligned(shared, 16);
  uint4 words = make_uint4(0, 0, 0, 0);
  if (valid) {
    expect_aligned(global, 16);
    __builtin_memcpy(&words, __builtin_assume_aligned(global, 16), 16);
  }
#ifdef KASSAY_EMULATE_SM_90
  emu::start_copy(shared, &words);
#else
  __builtin_memcpy(__builtin_assume_aligned(shared, 16), &words, 16);
#endif
#endif
}

// Closes a group of this thread's copies.
__device__ __forceinline__ void commit_copies() {
#ifdef KASSAY_TARGET_CUDA
  asm volatile("cp.async.commit_group;" ::: "memory");
#elif defined(KASSAY_EMULATE_SM_90)
  emu::commit_copies();
#endif
}

// Waits for all but the newest kPending groups of this thread. Other threads' copies need a barrier too.
template <int kPending = 0>
__device__ __forceinline__ void wait_copies() {
#ifdef KASSAY_TARGET_CUDA
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#elif defined(KASSAY_EMULATE_SM_90)
  emu::wait_copies(kPending);
#endif
}

// Asks for the line at this valid global address to be brought to the L2 cache. Only CUDA acts on it.
__device__ __forceinline__ void prefetch([[maybe_unused]] const void* global) {
#ifdef KASSAY_TARGET_CUDA
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
#endif
}

// Whoever reads `value` with load_acquire, on any device, also sees this thread's earlier writes.
__device__ __forceinline__ void store_release(std::uint32_t* flag, std::uint32_t value) {
#ifdef KASSAY_TARGET_CUDA
  asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
#elif defined(KASSAY_TARGET_HIP)
  // For a release store or fence, clang 19 may leave out the wait for the cache's write-back, so that the
  // flag overtakes its data (LLVM issue 178316).
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
  __atomic_store_n(flag, value, __ATOMIC_RELAXED);
#else
  __atomic_store_n(flag, value, __ATOMIC_RELEASE);
#endif
}

__device__ __forceinline__ std::uint32_t load_acquire(const std::uint32_t* flag) {
#ifdef KASSAY_TARGET_CUDA
  std::uint32_t value;
  asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
#else
  return __atomic_load_n(flag, __ATOMIC_ACQUIRE);
#endif
}

// Every spin loop must call this: on the emulator nothing else in the block runs until it does.
__device__ __forceinline__ void spin_pause() {
#if defined(KASSAY_TARGET_CUDA)
  __nanosleep(20);
#elif defined(KASSAY_TARGET_HIP)
  __builtin_amdgcn_s_sleep(1);
#else
  emu::pause_lane();
#endif
}

// Real time from an arbitrary start, for limits on waits. It may tick as seldom as once a microsecond.
__device__ __forceinline__ std::uint64_t clock_nanoseconds() {
#if defined(KASSAY_TARGET_CUDA)
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
#elif defined(__gfx90a__)
  return __builtin_amdgcn_s_memrealtime() * 40;  // A 25 MHz counter.
#elif defined(KASSAY_TARGET_HIP)
  return __builtin_amdgcn_s_memrealtime() * 10;  // A 100 MHz counter.
#else
  return emu::nanoseconds();
#endif
}

}  // namespace kassay::gpu
