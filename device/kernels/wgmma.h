// Hopper's warpgroup matrix instruction, m64n64k16. CUDA only, and only code built for sm_90a may run it.
#pragma once

#include "kassay/device/kernels/kernel.h"

#ifdef KASSAY_TARGET_CUDA

#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define KASSAY_HAS_WGMMA 1
#endif

namespace kassay::kernels::wgmma {

// For __launch_bounds__. Other targets get an empty kernel with a smaller bound, which is how the host tells.
constexpr int block_bound([[maybe_unused]] int threads) {
#ifdef KASSAY_HAS_WGMMA
  return threads;
#else
  return kWaveSize;
#endif
}

template <class Kernel>
bool is_built(Kernel* kernel) {
  cudaFuncAttributes built{};
  return cudaFuncGetAttributes(&built, kernel) == cudaSuccess && built.maxThreadsPerBlock > kWaveSize;
}

// Dynamic shared memory for a struct that starts with panels.
template <class Tiles>
constexpr std::size_t shared_bytes_for() {
  return sizeof(Tiles) + 1024;
}
template <class Tiles>
__device__ __forceinline__ Tiles& aligned_shared() {
  return *reinterpret_cast<Tiles*>(dynamic_shared() + -__cvta_generic_to_shared(dynamic_shared()) % 1024);
}

inline constexpr int kGroupThreads = 128;
inline constexpr int kSide = 64;  // of a panel and of an accumulator

// 64 × 64 16-bit values in shared memory, in the 128-byte swizzle. Its address is a multiple of 1024.
struct Panel {
  uint4 packs[kSide][8];

  __device__ void* at(int row, int pack) { return &packs[row][pack ^ (row % 8)]; }

  // Sixteen columns of this wave's 16 rows, as eight consecutive values in the layout of Sums.
  __device__ __forceinline__ uint4 load(int step) {
    uint4 r;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                 : "r"(line(wave(), step, false))
                 : "memory");
    return r;
  }
  // The same of the panel's transpose.
  __device__ __forceinline__ uint4 load_transposed(int step) {
    uint4 r;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                 : "r"(line(step, wave(), true))
                 : "memory");
    return r;
  }
  __device__ __forceinline__ void store(int step, uint4 r) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0,%1,%2,%3};" ::"r"(r.x), "r"(r.y),
                 "r"(r.z), "r"(r.w), "r"(line(wave(), step, false))
                 : "memory");
  }

  // A step of the product is 16 columns of an operand, or 16 rows of a transposed one.
  __device__ std::uint64_t columns(int step) const { return descriptor() + step * (32 >> 4); }
  __device__ std::uint64_t rows(int step) const { return descriptor() + step * (2048 >> 4); }

  // PTX manual, "Matrix Descriptor Format": the address, 1024 bytes between groups of 8 rows, and the
  // swizzle.
  __device__ std::uint64_t descriptor() const {
    const auto address = static_cast<std::uint32_t>(__cvta_generic_to_shared(this));
    return (address >> 4 & 0x3FFF) | 1ULL << 16 | (1024ULL >> 4) << 32 | 1ULL << 62;
  }

 private:
  __device__ static int wave() { return int(threadIdx.x) % kGroupThreads / 32; }

  // Each eight lanes point at the rows of one quarter of a 16 × 16 tile.
  __device__ __forceinline__ std::uint32_t line(int tile_row, int tile_column, bool across_first) {
    const int first = lane_id() / 8 % 2, second = lane_id() / 16;
    const int row = 16 * tile_row + 8 * (across_first ? second : first) + lane_id() % 8;
    return static_cast<std::uint32_t>(
        __cvta_generic_to_shared(at(row, 2 * tile_column + (across_first ? first : second))));
  }
};

// A thread has two rows, 8 apart, and a pair of columns in each 8.
struct Sums {
  static constexpr int kSize = 32;
  float x[kSize];

  __device__ static int half(int i) { return i / 2 % 2; }
  __device__ static int row(int half) {
    return int(threadIdx.x) % kGroupThreads / 32 * 16 + lane_id() / 4 + 8 * half;
  }
  __device__ static int column(int i) { return i / 4 * 8 + lane_id() % 4 * 2 + i % 2; }

  // The compiler does not know that the instruction writes these later: this keeps their uses after a wait.
  __device__ __forceinline__ void pin() {
#pragma unroll
    for (float& value : x) asm volatile("" : "+f"(value)::"memory");
  }
};

// Before products read shared memory that ordinary stores or cp.async wrote; then a barrier.
__device__ __forceinline__ void publish_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
__device__ __forceinline__ void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wait() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }
__device__ __forceinline__ void finish() {
  commit();
  wait();
}

#define KASSAY_EIGHT(i)                                                                                   \
  "+f"(d.x[i]), "+f"(d.x[i + 1]), "+f"(d.x[i + 2]), "+f"(d.x[i + 3]), "+f"(d.x[i + 4]), "+f"(d.x[i + 5]), \
      "+f"(d.x[i + 6]), "+f"(d.x[i + 7])
#define KASSAY_WGMMA_OF(type, operands, ...)                                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                       \
               "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21," \
               "%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}," operands ";"                          \
               : KASSAY_EIGHT(0), KASSAY_EIGHT(8), KASSAY_EIGHT(16), KASSAY_EIGHT(24)            \
               : __VA_ARGS__)
#define KASSAY_WGMMA(...)                 \
  if constexpr (std::is_same_v<T, F16>) { \
    KASSAY_WGMMA_OF("f16", __VA_ARGS__);  \
  } else {                                \
    KASSAY_WGMMA_OF("bf16", __VA_ARGS__); \
  }

// d += A·Bᵀ, for Panel::columns of each.
template <class T>
__device__ __forceinline__ void add_product(Sums& d, std::uint64_t a, std::uint64_t b) {
  KASSAY_WGMMA("%32,%33,1,1,1,0,0", "l"(a), "l"(b))
}

// d += A·B, for Panel::rows of B. `a` is eight consecutive values in the layout of Sums.
template <class T>
__device__ __forceinline__ void add_product(Sums& d, uint4 a, std::uint64_t b) {
  KASSAY_WGMMA("{%32,%33,%34,%35},%36,1,1,1,1", "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b))
}

#undef KASSAY_WGMMA
#undef KASSAY_WGMMA_OF
#undef KASSAY_EIGHT

}  // namespace kassay::kernels::wgmma

#endif
