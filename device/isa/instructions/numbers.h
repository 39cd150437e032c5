// Number formats and the chip's rules for them. Written without branches, so that loops over lanes vectorise.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "kassay/device/isa/machine/statement.h"

namespace kassay::isa {

inline U32 bits_of(float x) { return std::bit_cast<U32>(x); }
inline U64 bits_of(double x) { return std::bit_cast<U64>(x); }
inline float float_of(U32 bits) { return std::bit_cast<float>(bits); }

inline constexpr U32 kSign = 0x80000000, kInfinity = 0x7F800000, kQuiet = 0x400000;

// Of the low 16 bits. A signalling NaN stays one.
inline float from_half(U32 half) {
  const U32 magnitude = half & 0x7FFF;
  const U32 normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224U << 23 : 112U << 23);
  const U32 subnormal = bits_of(static_cast<float>(static_cast<I32>(magnitude)) * 0x1p-24F);
  return float_of((half & 0x8000) << 16 | (magnitude < 0x400 ? subnormal : normal));
}

// To nearest even, in a format of `kFraction` bits whose exponent has the bias `kBias`, with no upper limit.
template <int kFraction, int kBias>
U32 round_magnitude(U32 magnitude) {
  constexpr int kDropped = 23 - kFraction;
  constexpr U32 kRebias = U32{127 - kBias} << 23;
  // Adding this leaves a subnormal's code in the last bits of the sum.
  constexpr U32 kAnchor = kRebias + (U32{kDropped + 1} << 23);
  const U32 subnormal = bits_of(float_of(magnitude) + float_of(kAnchor)) - kAnchor;
  const U32 normal =
      (magnitude - kRebias + (1U << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped;
  return magnitude < kRebias + (1U << 23) ? subnormal : normal;
}

inline U32 to_half(float x) {
  const U32 magnitude = bits_of(x) & ~kSign;
  const U32 finite = std::min(round_magnitude<10, 15>(magnitude), 0x7C00U);
  return (bits_of(x) >> 16 & 0x8000) | (magnitude > kInfinity ? 0x7E00 | (magnitude >> 13 & 0x3FF) : finite);
}

inline U32 to_bfloat(float x) {
  return std::isnan(x) ? bits_of(x) >> 16 | 0x40 : (bits_of(x) + 0x7FFF + (bits_of(x) >> 16 & 1)) >> 16;
}

// gfx942's two 8-bit formats have no infinity and one zero, and 0x80 is NaN. Overflow gives NaN.
template <int kFraction>
struct Fnuz {
  static constexpr int kBias = 1 << (6 - kFraction);

  static U32 encode(float x) {
    const U32 code = round_magnitude<kFraction, kBias>(bits_of(x) & ~kSign);
    return code > 0x7F ? 0x80 : code == 0 ? 0 : code | (bits_of(x) >> 24 & 0x80);
  }

  static float decode(U32 byte) {
    const U32 code = byte & 0x7F;
    const U32 normal = (code << (23 - kFraction)) + (U32{127 - kBias} << 23);
    const float step = float_of(U32{128 - kBias - kFraction} << 23);
    const U32 magnitude =
        code >> kFraction == 0 ? bits_of(static_cast<float>(static_cast<I32>(code)) * step) : normal;
    return float_of((byte & 0xFF) == 0x80 ? kSign | kInfinity | kQuiet : magnitude | (byte & 0x80) << 24);
  }
};
using Fp8 = Fnuz<3>;
using Bf8 = Fnuz<2>;

inline float flushed(float x) { return float_of(bits_of(x) & ((bits_of(x) & kInfinity) == 0 ? kSign : ~0U)); }

// An f16 operand or result. It is held as a float, and rounded when it is written.
struct Half {
  Half(float x) : value(x) {}               // NOLINT(google-explicit-constructor)
  operator float() const { return value; }  // NOLINT(google-explicit-constructor)

  float value;
};

// Two f16 in one register.
struct Halves {
  [[nodiscard]] float low() const { return from_half(bits); }
  [[nodiscard]] float high() const { return from_half(bits >> 16); }

  U32 bits;
};

// What arithmetic on T is done in.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class R>
inline constexpr auto kQuietBit = decltype(bits_of(R{})){1} << (std::numeric_limits<R>::digits - 2);

template <class R>
bool is_signalling(R x) {
  return std::isnan(x) & ((bits_of(x) & kQuietBit<R>) == 0);
}

template <class R>
R quieted(R x) {
  return std::bit_cast<R>(bits_of(x) | kQuietBit<R>);
}

// As in IEEE mode: a quiet NaN is passed over and a signalling one is not. -0 is less than +0.
template <bool kGreater, class R>
R extreme(R a, R b) {
  const R tie = std::bit_cast<R>(kGreater ? bits_of(a) & bits_of(b) : bits_of(a) | bits_of(b));
  const R ordered = a == b ? tie : (kGreater ? a > b : a < b) | std::isnan(b) ? a : b;
  return is_signalling(a) ? quieted(a) : is_signalling(b) ? quieted(b) : ordered;
}

// Towards zero and into range. NaN gives 0.
template <class Integer>
Integer saturate(double x) {
  using Limits = std::numeric_limits<Integer>;
  return static_cast<Integer>(std::isnan(x) ? 0 : std::clamp<double>(x, Limits::min(), Limits::max()));
}

// These give -1 for 0.
template <class T>
I32 leading_zeros(T x) {
  return x == 0 ? -1 : std::countl_zero(x);
}

template <class T>
I32 trailing_zeros(T x) {
  return x == 0 ? -1 : std::countr_zero(x);
}

template <class T>
T reversed(T x) {
  T result = 0;
  for (std::size_t bit = 0; bit < 8 * sizeof(T); ++bit) result = result << 1 | (x >> bit & 1);
  return result;
}

// `width` bits from `offset` on, with their sign if T has one.
template <class T>
T bit_field(T x, U32 offset, U32 width) {
  constexpr U32 kBits = 8 * sizeof(T);
  const U32 spare = (kBits - std::min(width, kBits)) % kBits;
  const auto raised = static_cast<T>(static_cast<std::make_unsigned_t<T>>(x >> offset % kBits) << spare);
  return width == 0 ? 0 : raised >> spare;
}

}  // namespace kassay::isa
