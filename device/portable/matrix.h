// The wave-level matrix product C += A·B on 16×16 tiles of f16 or bf16, with fp32 accumulators:
// two mma.sync.m16n8k16 on CUDA, one MFMA 16x16x16 on HIP. Every lane of the wave must make the same call.
#pragma once

#include <type_traits>

#include "kassay/device/portable/formats.h"
#include "kassay/device/portable/target.h"
#include "kassay/device/portable/wave.h"

namespace kassay::gpu {

inline constexpr int kTile = 16;
inline constexpr int kFragmentSize = kTile * kTile / kWaveSize;

enum class Operand : std::uint8_t { kA, kB, kC };

// One lane's share of a tile: x[i] is the element at (row(i), column(i)).
template <class T, Operand kOperand>
struct alignas(kFragmentSize * 2) Fragment {
  T x[kFragmentSize];

  __device__ static int row(int i, int lane = lane_id()) {
    if constexpr (kAmd) return kOperand == Operand::kA ? lane % 16 : 4 * (lane / 16) + i;
    return (kOperand == Operand::kB ? 2 * (lane % 4) + i % 2 : lane / 4) + 8 * (i / 2 % 2);
  }

  __device__ static int column(int i, int lane = lane_id()) {
    if constexpr (kAmd) return kOperand == Operand::kA ? 4 * (lane / 16) + i : lane % 16;
    return (kOperand == Operand::kB ? lane / 4 : 2 * (lane % 4) + i % 2) + 8 * (i / 4);
  }
};

template <class T>
using FragmentA = Fragment<T, Operand::kA>;
template <class T>
using FragmentB = Fragment<T, Operand::kB>;
using Accumulator = Fragment<float, Operand::kC>;

namespace detail {

template <Operand kOperand, bool kTransposed, class T>
__device__ __forceinline__ Fragment<T, kOperand> load_fragment(const T* tile, int stride) {
  static_assert(sizeof(T) == 2);
  using Result = Fragment<T, kOperand>;
  // Whether a lane's neighbouring elements, which run along k, are neighbours in memory too.
  constexpr bool kAlongK = (kOperand == Operand::kA) != kTransposed;
  const int lane = lane_id();
#ifdef KASSAY_TARGET_CUDA
  // Each lane names one 8-element row of one of the tile's four quarters.
  const int lower = 8 * (lane / 8 % 2);
  const int upper = 8 * (lane / 16);
  const T* line = tile + (lane % 8 + (kTransposed ? upper : lower)) * stride + (kTransposed ? lower : upper);
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(line));
  uint4 r;
  if constexpr (kAlongK) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                 : "r"(address)
                 : "memory");
  }
  return bit_cast<Result>(r);
#else
  expect_aligned(tile, 16);
  expect_aligned(tile + stride, 16);
  constexpr int kRun = !kAlongK ? 1 : kAmd ? 4 : 2;
  Result fragment;
#pragma unroll
  for (int i = 0; i < kFragmentSize; i += kRun) {
    const int row = Result::row(i, lane);
    const int column = Result::column(i, lane);
    const T* run = tile + (kTransposed ? column * stride + row : row * stride + column);
    __builtin_memcpy(&fragment.x[i], __builtin_assume_aligned(run, kRun * 2), kRun * sizeof(T));
  }
  return fragment;
#endif
}

#if defined(KASSAY_TARGET_CUDA)

template <class T>
__device__ __forceinline__ void mma_16x8(float* c, uint4 a, unsigned b0, unsigned b1) {
  if constexpr (std::is_same_v<T, F16>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  }
}

#elif defined(KASSAY_TARGET_EMULATOR)

template <class T>
struct MatrixOperands {
  FragmentA<T> a;
  FragmentB<T> b;
  Accumulator c;
};

// Gathers the wave's fragments by the target's layout, multiplies once, and deals the result out.
template <class T>
void multiply_for_wave(void* const* lanes, int count) {
  if (count != kWaveSize) emu::fault("a matrix instruction in a wave that is not full");
  emu::Tile a;
  emu::Tile b;
  emu::Tile c;
  for (int lane = 0; lane < kWaveSize; ++lane) {
    const auto& held = *static_cast<const MatrixOperands<T>*>(lanes[lane]);
#pragma GCC unroll 8
    for (int i = 0; i < kFragmentSize; ++i) {
      a[held.a.row(i, lane)][held.a.column(i, lane)] = to_float(held.a.x[i]);
      b[held.b.row(i, lane)][held.b.column(i, lane)] = to_float(held.b.x[i]);
      c[held.c.row(i, lane)][held.c.column(i, lane)] = held.c.x[i];
    }
  }
  emu::multiply_add(a, b, c);
  for (int lane = 0; lane < kWaveSize; ++lane) {
    Accumulator& result = static_cast<MatrixOperands<T>*>(lanes[lane])->c;
#pragma GCC unroll 8
    for (int i = 0; i < kFragmentSize; ++i) {
      result.x[i] = c[Accumulator::row(i, lane)][Accumulator::column(i, lane)];
    }
  }
}

#endif

}  // namespace detail

// The loads read shared memory. `tile` is aligned to 16 bytes, and `stride` is a multiple of 8 elements.

// A[m][k] = tile[m * stride + k]
template <class T>
__device__ __forceinline__ FragmentA<T> load_a(const T* tile, int stride) {
  return detail::load_fragment<Operand::kA, false>(tile, stride);
}

// A[m][k] = tile[k * stride + m]
template <class T>
__device__ __forceinline__ FragmentA<T> load_a_transposed(const T* tile, int stride) {
  return detail::load_fragment<Operand::kA, true>(tile, stride);
}

// B[k][n] = tile[k * stride + n]
template <class T>
__device__ __forceinline__ FragmentB<T> load_b(const T* tile, int stride) {
  return detail::load_fragment<Operand::kB, false>(tile, stride);
}

// B[k][n] = tile[n * stride + k]
template <class T>
__device__ __forceinline__ FragmentB<T> load_b_transposed(const T* tile, int stride) {
  return detail::load_fragment<Operand::kB, true>(tile, stride);
}

// c += a·b
template <class T>
__device__ __forceinline__ void mma(Accumulator& c, const FragmentA<T>& a, const FragmentB<T>& b) {
  static_assert(std::is_same_v<T, F16> || std::is_same_v<T, Bf16>);
#if defined(KASSAY_TARGET_CUDA)
  const auto b_words = bit_cast<uint4>(b);
  detail::mma_16x8<T>(c.x, bit_cast<uint4>(a), b_words.x, b_words.y);
  detail::mma_16x8<T>(c.x + 4, bit_cast<uint4>(a), b_words.z, b_words.w);
#elif defined(KASSAY_TARGET_HIP)
  using Floats = float __attribute__((ext_vector_type(4)));
  using Halves = _Float16 __attribute__((ext_vector_type(4)));
  using Shorts = short __attribute__((ext_vector_type(4)));
  auto sum = bit_cast<Floats>(c);
  if constexpr (std::is_same_v<T, F16>) {
    sum = __builtin_amdgcn_mfma_f32_16x16x16f16(bit_cast<Halves>(a), bit_cast<Halves>(b), sum, 0, 0, 0);
  } else {
    sum = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<Shorts>(a), bit_cast<Shorts>(b), sum, 0, 0, 0);
  }
  c = bit_cast<Accumulator>(sum);
#else
  detail::MatrixOperands<T> mine{a, b, c};
  emu::meet_wave(&mine, detail::multiply_for_wave<T>);
  c = mine.c;
#endif
}

}  // namespace kassay::gpu
