// Storage types and their conversions. All round to nearest even and keep NaN (int8 turns it into 0).
// f16 and bf16 overflow to Inf; fp8 and int8 saturate, Inf included.
#pragma once

#include <concepts>
#include <type_traits>

#include "kassay/device/portable/math.h"
#include "kassay/device/portable/minifloat.h"
#include "kassay/device/portable/target.h"

#if defined(KASSAY_TARGET_HIP) || \
    (defined(KASSAY_TARGET_EMULATOR) && defined(__F16C__) && defined(__FLT16_MAX__))
#define KASSAY_NATIVE_FLOAT16 1
#endif

namespace kassay::gpu {

struct F16 {
  using Format = Minifloat<5, 10, Specials::kIeee>;
  std::uint16_t bits;
};

struct Bf16 {
  std::uint16_t bits;
};

template <int kExponentBits, Specials kSpecials>
struct Fp8 {
  using Format = Minifloat<kExponentBits, 7 - kExponentBits, kSpecials>;
  static constexpr bool kE4 = kExponentBits == 4;
  std::uint8_t bits;
};

using E4m3fn = Fp8<4, Specials::kFinite>;
using E4m3fnuz = Fp8<4, Specials::kUnsignedZero>;
using E5m2 = Fp8<5, Specials::kIeee>;
using E5m2fnuz = Fp8<5, Specials::kUnsignedZero>;

// Two elements: the even one is the low half.
struct E2m1Pair {
  std::uint8_t bits;
};

// 2^(bits - 127); 255 is NaN.
struct E8m0 {
  std::uint8_t bits;
};

template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T first;
  T second;
};

__device__ __forceinline__ float to_float(float x) { return x; }
__device__ __forceinline__ float to_float(std::int8_t x) { return x; }
__device__ __forceinline__ float to_float(Bf16 x) { return bit_cast<float>(std::uint32_t{x.bits} << 16); }

template <int kExponentBits, Specials kSpecials>
__device__ __forceinline__ float to_float(Fp8<kExponentBits, kSpecials> x) {
  return Fp8<kExponentBits, kSpecials>::Format::decode(x.bits);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
__device__ __forceinline__ float to_float(E4m3fn x) {
  float value;
  asm("{.reg .b32 two; .reg .b16 low, high; cvt.rn.f16x2.e4m3x2 two, %1; mov.b32 {low, high}, two;"
      " cvt.f32.f16 %0, low;}"
      : "=f"(value)
      : "h"(std::uint16_t{x.bits}));
  return value;
}
#endif

__device__ __forceinline__ float to_float(E8m0 x) {
  return bit_cast<float>(x.bits == 0xFF ? 0x7FC00000U
                         : x.bits == 0  ? 0x00400000U
                                        : std::uint32_t{x.bits} << 23);
}

__device__ __forceinline__ Pair<float> to_floats(E2m1Pair x) {
  // e2m1's fields are those of e4m3fn's least numbers, which are 64 times smaller.
  const auto widen = [](std::uint32_t code) {
    return 64 * E4m3fn::Format::decode((code & 8) << 4 | (code & 7) << 2);
  };
  return {widen(x.bits), widen(x.bits >> 4)};
}

// The codes of the two products with `factor`, which is not negative. It saturates, and turns NaN into 0.
__device__ __forceinline__ E2m1Pair to_e2m1(float even, float odd, float factor = 1) {
  const auto shift_in = [](std::uint32_t bits, float x, int count) {
#ifdef KASSAY_TARGET_CUDA
    return __funnelshift_l(bit_cast<std::uint32_t>(x), bits, count);
#else
    return bits << count | bit_cast<std::uint32_t>(x) >> (32 - count);
#endif
  };
  // The codes gather at the end of a float whose last place is kUnit, however many have been shifted in.
  constexpr std::uint32_t kEmpty = 0x44444444;
  constexpr float kUnit = 0x1p-14F;
  // The code rises by 4 from 0 to 2, by 2 from there to 4, and by 1 past 5. At most one of those steps is not
  // whole, and the sum rounds it to nearest even. Comparisons would take twice as long.
  const auto append = [=](std::uint32_t bits, float x) {
    const auto past = [=](float start) {
      return fminf(fmaxf(fmaf(fabsf(x), factor / 2, -start / 2), 0.0F), 1.0F);
    };
    // After x's sign: the top bits of a float between 2^-63 and 1 are 001.
    const auto sum = bit_cast<float>(shift_in(shift_in(bits, x, 1), past(5), 3));
    return bit_cast<std::uint32_t>(fmaf(past(2), 2 * kUnit, fmaf(past(0), 4 * kUnit, sum)));
  };
  return {static_cast<std::uint8_t>(append(append(kEmpty, odd), even))};
}

__device__ __forceinline__ float to_float(F16 x) {
#if defined(KASSAY_TARGET_CUDA)
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(x.bits));
  return value;
#elif defined(KASSAY_NATIVE_FLOAT16)
  return static_cast<float>(bit_cast<_Float16>(x));
#else
  return F16::Format::decode(x.bits);
#endif
}

namespace detail {

// Two results from one instruction. Each overload exists only where the chip has that instruction.
#if defined(KASSAY_TARGET_CUDA)

__device__ __forceinline__ Pair<F16> convert_pair(F16 /*type*/, float first, float second) {
  std::uint32_t bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  return bit_cast<Pair<F16>>(bits);
}

__device__ __forceinline__ Pair<Bf16> convert_pair(Bf16 /*type*/, float first, float second) {
  std::uint32_t bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  return bit_cast<Pair<Bf16>>(bits);
}

// A template, so that no other number converts to it.
template <std::same_as<std::int8_t> T>
__device__ __forceinline__ Pair<T> convert_pair(T /*type*/, float first, float second) {
  std::uint32_t bits;
  asm("{.reg .s32 high, low; cvt.rni.s32.f32 high, %1; cvt.rni.s32.f32 low, %2;"
      " cvt.pack.sat.s8.s32.b32 %0, high, low, 0;}"
      : "=r"(bits)
      : "f"(second), "f"(first));
  return bit_cast<Pair<T>>(static_cast<std::uint16_t>(bits));
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
__device__ __forceinline__ Pair<E4m3fn> convert_pair(E4m3fn /*type*/, float first, float second) {
  std::uint16_t bits;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(second), "f"(first));
  return bit_cast<Pair<E4m3fn>>(bits);
}

__device__ __forceinline__ Pair<E5m2> convert_pair(E5m2 /*type*/, float first, float second) {
  std::uint16_t bits;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(second), "f"(first));
  return bit_cast<Pair<E5m2>>(bits);
}
#endif

#elif defined(__gfx942__) || defined(__gfx950__)

#ifdef __gfx942__
template <class T>
concept NativeFp8 = std::is_same_v<T, E4m3fnuz> || std::is_same_v<T, E5m2fnuz>;
#else
template <class T>
concept NativeFp8 = std::is_same_v<T, E4m3fn> || std::is_same_v<T, E5m2>;
#endif

template <NativeFp8 T>
__device__ __forceinline__ Pair<T> convert_pair(T /*type*/, float first, float second) {
  // The instruction does not saturate.
  const float largest = T::Format::decode(T::Format::kLargest);
  first = clamp_magnitude(first, largest);
  second = clamp_magnitude(second, largest);
  const int bits = T::kE4 ? __builtin_amdgcn_cvt_pk_fp8_f32(first, second, 0, false)
                          : __builtin_amdgcn_cvt_pk_bf8_f32(first, second, 0, false);
  return bit_cast<Pair<T>>(static_cast<std::uint16_t>(bits));
}

#endif

void convert_pair();  // So that the name exists on every target.

template <class T>
concept ConvertsInPairs = requires(T type) {
  convert_pair(type, 0.0F, 0.0F);
};

__device__ __forceinline__ float convert(float /*type*/, float x) { return x; }

__device__ __forceinline__ std::int8_t convert(std::int8_t /*type*/, float x) {
  const float rounded = rintf(x < -128.0F ? -128.0F : x > 127.0F ? 127.0F : x);
  return static_cast<std::int8_t>(__builtin_isnan(x) ? 0.0F : rounded);
}

__device__ __forceinline__ Bf16 convert(Bf16 /*type*/, float x) {
  const auto bits = bit_cast<std::uint32_t>(x);
  const std::uint32_t rounded = (bits + 0x7FFFU + ((bits >> 16) & 1)) >> 16;
  return {static_cast<std::uint16_t>((bits & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FFFU : rounded)};
}

__device__ __forceinline__ F16 convert(F16 /*type*/, float x) {
#ifdef KASSAY_NATIVE_FLOAT16
  return bit_cast<F16>(static_cast<_Float16>(x));
#else
  return {static_cast<std::uint16_t>(F16::Format::encode(x, F16::Format::kLargest + 1))};
#endif
}

template <int kExponentBits, Specials kSpecials>
__device__ __forceinline__ auto convert(Fp8<kExponentBits, kSpecials> type, float x) {
  using T = decltype(type);
  return T{static_cast<std::uint8_t>(T::Format::encode(x))};
}

}  // namespace detail

template <class T>
__device__ __forceinline__ T from_float(float x) {
  if constexpr (detail::ConvertsInPairs<T>) {
    return detail::convert_pair(T{}, x, 0.0F).first;
  } else {
    return detail::convert(T{}, x);
  }
}

// Two at once, which is one instruction where the chip has a packed conversion.
template <class T>
__device__ __forceinline__ Pair<T> from_floats(float first, float second) {
  if constexpr (detail::ConvertsInPairs<T>) {
    return detail::convert_pair(T{}, first, second);
  } else {
    return {detail::convert(T{}, first), detail::convert(T{}, second)};
  }
}

// x as it would be after a store to T and a load.
template <class T>
__device__ __forceinline__ float round_to(float x) {
  return to_float(from_float<T>(x));
}

}  // namespace kassay::gpu
