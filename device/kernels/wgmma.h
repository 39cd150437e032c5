// Hopper's warpgroup matrix instructions, m64n64k16 and m64n256k16. CUDA only, and only code built for sm_90a
// may run it.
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
  __device__ __forceinline__ void store_transposed(int step, uint4 r) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0,%1,%2,%3};" ::"r"(r.x), "r"(r.y),
                 "r"(r.z), "r"(r.w), "r"(line(step, wave(), true))
                 : "memory");
  }

  // A step of the product is 16 columns of an operand, or 16 rows of a transposed one.
  __device__ std::uint64_t columns(int step) const { return descriptor(step * 32); }
  __device__ std::uint64_t rows(int step) const { return descriptor(step * 2048); }

 private:
  // PTX manual, "Matrix Descriptor Format": the address, the bytes to the next panel and to the next 8 rows,
  // and the swizzle.
  __device__ std::uint64_t descriptor(unsigned offset) const {
    const auto address = static_cast<std::uint32_t>(__cvta_generic_to_shared(this));
    const std::uint32_t low = (address >> 4 & 0x3FFF) + (unsigned(sizeof(Panel)) >> 4 << 16) + (offset >> 4);
    return bit_cast<std::uint64_t>(make_uint2(low, 1024U >> 4 | 1U << 30));
  }

  __device__ static int wave() { return int(threadIdx.x) % kGroupThreads / 32; }

  // Each eight lanes point at the rows of one quarter of a 16 × 16 tile.
  __device__ __forceinline__ std::uint32_t line(int tile_row, int tile_column, bool across_first) {
    const int first = lane_id() / 8 % 2, second = lane_id() / 16;
    const int row = 16 * tile_row + 8 * (across_first ? second : first) + lane_id() % 8;
    return static_cast<std::uint32_t>(
        __cvta_generic_to_shared(at(row, 2 * tile_column + (across_first ? first : second))));
  }
};

// 64 × 16 16-bit values in shared memory, as blocks of 8 × 8 with no swizzle.
struct Strip {
  std::uint32_t pairs[2][kSide / 8][32];

  // This wave's rows, as Panel::load gives them.
  __device__ __forceinline__ void store(uint4 r) {
    const int rows = int(threadIdx.x) % kGroupThreads / 32 * 2;
    pairs[0][rows][lane_id()] = r.x;
    pairs[0][rows + 1][lane_id()] = r.y;
    pairs[1][rows][lane_id()] = r.z;
    pairs[1][rows + 1][lane_id()] = r.w;
  }

  // The address, and the bytes to the next 8 columns and to the next 8 rows.
  __device__ std::uint64_t columns() const {
    const auto address = static_cast<std::uint32_t>(__cvta_generic_to_shared(this));
    return (address >> 4 & 0x3FFF) | (sizeof(pairs[0]) >> 4) << 16 | (sizeof(pairs[0][0]) >> 4) << 32;
  }
};

// A thread has two rows, 8 apart, and a pair of columns in each 8.
template <int kColumns>
struct SumsOf {
  static constexpr int kSize = kColumns / 2;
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
using Sums = SumsOf<kSide>;
using WideSums = SumsOf<4 * kSide>;

// Before products read shared memory that ordinary stores or cp.async wrote; then a barrier.
__device__ __forceinline__ void publish_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
__device__ __forceinline__ void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
// For all but the last kPending commits.
template <int kPending = 0>
__device__ __forceinline__ void wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}
__device__ __forceinline__ void finish() {
  commit();
  wait();
}

#define KASSAY_EIGHT(i)                                                                                   \
  "+f"(d.x[i]), "+f"(d.x[i + 1]), "+f"(d.x[i + 2]), "+f"(d.x[i + 3]), "+f"(d.x[i + 4]), "+f"(d.x[i + 5]), \
      "+f"(d.x[i + 6]), "+f"(d.x[i + 7])
#define KASSAY_32(i) KASSAY_EIGHT(i), KASSAY_EIGHT(i + 8), KASSAY_EIGHT(i + 16), KASSAY_EIGHT(i + 24)
#define KASSAY_SUMS_64 KASSAY_32(0)
#define KASSAY_SUMS_256 KASSAY_32(0), KASSAY_32(32), KASSAY_32(64), KASSAY_32(96)
#define KASSAY_NAMES_64                                                                            \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25," \
  "%26,%27,%28,%29,%30,%31"
#define KASSAY_NAMES_256                                                                             \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,"   \
  "%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49," \
  "%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66,%67,%68,%69,%70,%71,%72,%73," \
  "%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97," \
  "%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,"    \
  "%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define KASSAY_WGMMA_OF(type, n, operands, ...)                                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type "{" KASSAY_NAMES_##n \
               "}," operands ";"                                                                    \
               : KASSAY_SUMS_##n                                                                    \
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
  KASSAY_WGMMA(64, "%32,%33,1,1,1,0,0", "l"(a), "l"(b))
}

// d += A·B, for Panel::rows of B. `a` is eight consecutive values in the layout of Sums.
template <class T>
__device__ __forceinline__ void add_product(Sums& d, uint4 a, std::uint64_t b) {
  KASSAY_WGMMA(64, "{%32,%33,%34,%35},%36,1,1,1,1", "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b))
}

// d += A·Bᵀ, for such an `a` and Panel::columns of B.
template <class T>
__device__ __forceinline__ void add_product_by_columns(Sums& d, uint4 a, std::uint64_t b) {
  KASSAY_WGMMA(64, "{%32,%33,%34,%35},%36,1,1,1,0", "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b))
}

// d += A·B, for Panel::columns of A, and Panel::rows of the first of B's four panels.
template <class T>
__device__ __forceinline__ void add_product(WideSums& d, std::uint64_t a, std::uint64_t b) {
  KASSAY_WGMMA(256, "%128,%129,1,1,1,0,1", "l"(a), "l"(b))
}

#undef KASSAY_WGMMA
#undef KASSAY_WGMMA_OF
#undef KASSAY_NAMES_256
#undef KASSAY_NAMES_64
#undef KASSAY_SUMS_256
#undef KASSAY_SUMS_64
#undef KASSAY_32
#undef KASSAY_EIGHT

}  // namespace kassay::kernels::wgmma

#endif
