// Exchanges between the lanes of a wave. Every lane of the wave must make the same call.
#pragma once

#include "kassay/device/portable/target.h"

namespace kassay::gpu {

__device__ __forceinline__ int lane_id() {
#if defined(KASSAY_TARGET_CUDA)
  unsigned lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return static_cast<int>(lane);
#elif defined(KASSAY_TARGET_HIP)
  return static_cast<int>(__lane_id());
#else
  return emu::lane_in_wave;
#endif
}

// For one-dimensional blocks.
__device__ __forceinline__ int wave_id() { return static_cast<int>(threadIdx.x / kWaveSize); }

// A barrier for one wave, which also orders its accesses to shared memory.
__device__ __forceinline__ void sync_wave() {
#if defined(KASSAY_TARGET_CUDA)
  __syncwarp();
#elif defined(KASSAY_TARGET_HIP)
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
#else
  emu::meet_wave(nullptr, nullptr);
#endif
}

// The `value` of lane `source`, which counts modulo the wave size.
template <class T>
__device__ __forceinline__ T shuffle(T value, int source) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
#if defined(KASSAY_TARGET_CUDA)
  return __shfl_sync(0xFFFFFFFFU, value, source);
#elif defined(KASSAY_TARGET_HIP)
  return __shfl(value, source & (kWaveSize - 1));
#else
  struct Exchange {
    T given;
    T taken;
    int source;
  };
  Exchange mine{value, emu::poison<T>(), source & (kWaveSize - 1)};
  emu::meet_wave(&mine, [](void* const* lanes, int count) {
    for (int lane = 0; lane < count; ++lane) {
      auto& taker = *static_cast<Exchange*>(lanes[lane]);
      if (taker.source < count) taker.taken = static_cast<Exchange*>(lanes[taker.source])->given;
    }
  });
  return mine.taken;
#endif
}

template <class T>
__device__ __forceinline__ T shuffle_xor(T value, int mask) {
  return shuffle(value, lane_id() ^ mask);
}

// From the lane `distance` below; a lane that has none keeps its own value.
template <class T>
__device__ __forceinline__ T shuffle_up(T value, int distance) {
  const int lane = lane_id();
  return shuffle(value, lane >= distance ? lane - distance : lane);
}

// From the lane `distance` above; a lane that has none keeps its own value.
template <class T>
__device__ __forceinline__ T shuffle_down(T value, int distance) {
  const int lane = lane_id();
  return shuffle(value, lane + distance < kWaveSize ? lane + distance : lane);
}

// A butterfly over each run of `width` lanes, a power of two. All lanes of a run get the same bits, as long
// as Combine is commutative.
template <class Combine, class T>
__device__ __forceinline__ T wave_reduce(T value, int width = kWaveSize) {
#ifdef KASSAY_TARGET_EMULATOR
  // The same tree as below, for one fiber switch instead of one for each level.
  struct Term {
    T value;
    int width;
  };
  Term mine{value, width};
  emu::meet_wave(&mine, [](void* const* lanes, int count) {
    const int run = static_cast<Term*>(lanes[0])->width;
    T terms[kWaveSize];
    for (int lane = 0; lane < kWaveSize; ++lane) {
      terms[lane] = lane < count ? static_cast<Term*>(lanes[lane])->value : emu::poison<T>();
    }
    for (int first = 0; first < count; first += run) {
      for (int half = run / 2; half > 0; half /= 2) {
        for (int i = first; i < first + half; ++i) terms[i] = Combine{}(terms[i], terms[i + half]);
      }
    }
    for (int lane = 0; lane < count; ++lane) static_cast<Term*>(lanes[lane])->value = terms[lane & -run];
  });
  return mine.value;
#else
#pragma unroll
  for (int mask = kWaveSize / 2; mask > 0; mask /= 2) {
    if (mask < width) value = Combine{}(value, shuffle_xor(value, mask));
  }
  return value;
#endif
}

}  // namespace kassay::gpu
