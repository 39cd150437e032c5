// Moving runs of elements between memory and fp32 registers, 16 bytes at a time where that is possible.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kassay/device/portable.h"

namespace kassay::kernels {

using namespace gpu;  // NOLINT(google-build-using-namespace): kernels are written in its words.

template <class T>
inline constexpr int kPackSize = 16 / sizeof(T);

// N is a power of two. A pack of more than 16 bytes moves as several accesses.
template <class T, int N = kPackSize<T>>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
  T x[N];
};

namespace detail {

// Compilers split a copy of a struct into its members, but keep a copy of these whole.
template <std::size_t kBytes>
using Word = std::conditional_t<
    kBytes == 16, uint4,
    std::conditional_t<kBytes == 8, uint2,
                       std::conditional_t<kBytes == 4, std::uint32_t,
                                          std::conditional_t<kBytes == 2, std::uint16_t, std::uint8_t>>>>;

template <class P>
struct Words {
  static constexpr int kCount = sizeof(P) / alignof(P);
  Word<alignof(P)> word[kCount];
};

template <class W>
__device__ __forceinline__ void store_word(W* to, W word) {
  *to = word;
}

#ifdef KASSAY_TARGET_CUDA
// Shifts would cost instructions, where this only names a pair of registers.
__device__ __forceinline__ std::uint64_t joined(std::uint32_t low, std::uint32_t high) {
  std::uint64_t both;
  asm("mov.b64 %0, {%1, %2};" : "=l"(both) : "r"(low), "r"(high));
  return both;
}

// nvcc stores these member by member, and in unrolled loops often fails to join the stores again. One integer
// has no members.
__device__ __forceinline__ void store_word(uint2* to, uint2 word) {
  *reinterpret_cast<std::uint64_t*>(to) = joined(word.x, word.y);
}

__device__ __forceinline__ void store_word(uint4* to, uint4 word) {
  *reinterpret_cast<__uint128_t*>(to) = __uint128_t{joined(word.z, word.w)} << 64 | joined(word.x, word.y);
}
#endif

}  // namespace detail

// `from` must be aligned as the pack is.
template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_pack(const T* from) {
  using P = Pack<T, N>;
  expect_aligned(from, alignof(P));
  detail::Words<P> words;
#pragma unroll
  for (int i = 0; i < words.kCount; ++i)
    words.word[i] = reinterpret_cast<const detail::Word<alignof(P)>*>(from)[i];
  return bit_cast<P>(words);
}

// `to` must be aligned as the pack is.
template <class T, int N>
__device__ __forceinline__ void store_pack(T* to, const Pack<T, N>& pack) {
  using P = Pack<T, N>;
  expect_aligned(to, alignof(P));
  const auto words = bit_cast<detail::Words<P>>(pack);
#pragma unroll
  for (int i = 0; i < words.kCount; ++i)
    detail::store_word(reinterpret_cast<detail::Word<alignof(P)>*>(to) + i, words.word[i]);
}

// At any alignment. Only the first `count` elements are read, and the rest are zero; count may be any number.
template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_pack(const T* from, std::int64_t count) {
  if (count >= N && is_aligned(from, alignof(Pack<T, N>))) return load_pack<N>(from);
  Pack<T, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack.x[i] = i < count ? from[i] : T{};
  return pack;
}

// At any alignment. Only the first `count` elements are written.
template <class T, int N>
__device__ __forceinline__ void store_pack(T* to, const Pack<T, N>& pack, std::int64_t count) {
  if (count >= N && is_aligned(to, alignof(Pack<T, N>))) {
    store_pack(to, pack);
    return;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) to[i] = pack.x[i];
  }
}

// In place of a count: all of a pack, which is aligned. A count costs a branch, and what is loaded under a
// branch is waited for at once.
struct Whole {
  __device__ friend constexpr bool operator<(int /*index*/, Whole /*count*/) { return true; }
};

template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_pack(const T* from, Whole /*count*/) {
  return load_pack<N>(from);
}

template <class T, int N>
__device__ __forceinline__ void store_pack(T* to, const Pack<T, N>& pack, Whole /*count*/) {
  store_pack(to, pack);
}

template <class T, int N>
__device__ __forceinline__ Pack<float, N> to_float(const Pack<T, N>& pack) {
  Pack<float, N> values;
  if constexpr (std::is_same_v<T, Bf16> && N > 1) {
    // One instruction each, where nvcc would take two for the upper half of a word.
    const auto words = bit_cast<Pack<std::uint32_t, N / 2>>(pack);
#pragma unroll
    for (int i = 0; i < N; ++i)
      values.x[i] = bit_cast<float>(i % 2 == 0 ? words.x[i / 2] << 16 : words.x[i / 2] & 0xFFFF0000U);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) values.x[i] = gpu::to_float(pack.x[i]);
  }
  return values;
}

template <class T, int N>
__device__ __forceinline__ Pack<T, N> from_float(const Pack<float, N>& values) {
  if constexpr (N == 1) {
    return {{gpu::from_float<T>(values.x[0])}};
  } else {
    Pack<Pair<T>, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pairs.x[i] = from_floats<T>(values.x[2 * i], values.x[2 * i + 1]);
    return bit_cast<Pack<T, N>>(pairs);
  }
}

using gpu::from_float;
using gpu::to_float;

// The functions below take the dtype at run time. The branch is uniform and cheap, and saves instantiating a
// kernel for each dtype of each of its tensors.

// Codes of i8 or an fp8 type. They saturate at the format's limits: clamp first for a lower one.
template <int N>
__device__ __forceinline__ Pack<std::uint8_t, N> quantize(kassay_dtype dtype, const Pack<float, N>& values) {
  // Held as bytes on the way, they would each be unpacked and packed again.
  const auto as = [&]<class Q>(Q) {
    Pack<std::uint16_t, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N / 2; ++i)
      pairs.x[i] = bit_cast<std::uint16_t>(from_floats<Q>(values.x[2 * i], values.x[2 * i + 1]));
    return bit_cast<detail::Words<Pack<std::uint8_t, N>>>(pairs);
  };
  return bit_cast<Pack<std::uint8_t, N>>(dtype == KASSAY_E4M3FN     ? as(E4m3fn{})
                                         : dtype == KASSAY_E4M3FNUZ ? as(E4m3fnuz{})
                                         : dtype == KASSAY_E5M2     ? as(E5m2{})
                                         : dtype == KASSAY_E5M2FNUZ ? as(E5m2fnuz{})
                                                                    : as(std::int8_t{}));
}

// From a tensor of f32, f16 or bf16, starting `offset` elements in.
template <int N, class Count>
__device__ __forceinline__ Pack<float, N> load_floats(kassay_dtype dtype, const void* data,
                                                      std::int64_t offset, Count count) {
  if (dtype == KASSAY_F32) return load_pack<N>(static_cast<const float*>(data) + offset, count);
  const auto halves = load_pack<N>(static_cast<const F16*>(data) + offset, count);
  return dtype == KASSAY_F16 ? to_float(halves) : to_float(bit_cast<Pack<Bf16, N>>(halves));
}

// To a tensor of f32, f16 or bf16, starting `offset` elements in.
template <int N, class Count>
__device__ __forceinline__ void store_floats(kassay_dtype dtype, void* data, std::int64_t offset,
                                             const Pack<float, N>& values, Count count) {
  if (dtype == KASSAY_F32) {
    store_pack(static_cast<float*>(data) + offset, values, count);
    return;
  }
  const auto halves =
      dtype == KASSAY_F16 ? from_float<F16>(values) : bit_cast<Pack<F16, N>>(from_float<Bf16>(values));
  store_pack(static_cast<F16*>(data) + offset, halves, count);
}

__device__ __forceinline__ float load_float(kassay_dtype dtype, const void* data, std::int64_t offset) {
  return load_floats<1>(dtype, data, offset, 1).x[0];
}

__device__ __forceinline__ void store_float(kassay_dtype dtype, void* data, std::int64_t offset,
                                            float value) {
  store_floats<1>(dtype, data, offset, {{value}}, 1);
}

}  // namespace kassay::kernels
