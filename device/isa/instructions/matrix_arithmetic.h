// The arithmetic of the MI300's matrix unit for inputs of 8, 16 and 19 bits, as MMA-Sim (arXiv 2511.10909)
// publishes it. One step takes a group of products and the accumulator:
//
// 1. Each product is exact and keeps the sum of its factors' exponents. It is cut towards zero 24 bits below
//    the largest such exponent, and the products are added exactly.
// 2. That sum and the accumulator are rounded down, 31 and 24 bits below the larger of their exponents.
// 3. Their sum is rounded to nearest even.
//
// With 8-bit inputs the even and the odd products go through 1 apart, and are rounded down to join. An
// accumulator more than 25 binades below them is dropped.
#pragma once

#include "kassay/device/isa/instructions/numbers.h"

namespace kassay::isa {

// N factors, each as significand · 2^exponent. Inf and NaN count as 0 there.
template <int N>
struct Factors {
  static constexpr I32 kNoExponent = -2000;

  // A subnormal has the exponent `least`.
  void split(I32 least) {
    for (int i = 0; i < N; ++i) {
      const U32 bits = bits_of(value[i]);
      const auto stored = static_cast<I32>(bits >> 23 & 0xFF);
      const I32 own = std::max(stored - 127, least);
      const bool counts = (bits << 1 != 0) & (stored != 0xFF);
      // In two steps, as 2^-127 is subnormal.
      const float scaled = value[i] * float_of(static_cast<U32>(128 - own) << 23) * 0.5F;
      significand[i] = counts ? scaled : 0;
      exponent[i] = counts ? own : kNoExponent;
      largest = std::max(largest, stored == 0xFF ? 1000 : own);
    }
  }

  alignas(64) std::array<float, N> value, significand;
  alignas(64) std::array<I32, N> exponent;
  I32 largest = -126;  // Far above any real one if there is an Inf or a NaN.
};

// For a row of N results: sum · 2^(exponent - 24).
template <int N>
struct Partial {
  alignas(64) std::array<I32, N> sum, exponent;
};

// One factor of A, and the N factors of B that it meets.
struct Term {
  float significand;
  I32 exponent;
  const float* significands;
  const I32* exponents;
};

template <int N, std::size_t kTerms>
Partial<N> add_products(const std::array<Term, kTerms>& terms) {
  Partial<N> partial;
#pragma GCC ivdep
  for (int n = 0; n < N; ++n) {
    I32 top = 2 * Factors<N>::kNoExponent, sum = 0;
#pragma GCC unroll 8
    for (const Term& term : terms) top = std::max(top, term.exponent + term.exponents[n]);
#pragma GCC unroll 8
    for (const Term& term : terms) {
      const I32 scale = std::max(term.exponent + term.exponents[n] - top + 24 + 127, 100);
      sum += static_cast<I32>(term.significand * term.significands[n] * float_of(scale << 23));
    }
    partial.sum[n] = sum;
    partial.exponent[n] = top;
  }
  return partial;
}

inline I32 rounded_down(I32 x, I32 bits) { return x >> std::min(bits, 31); }

template <int N>
Partial<N> join(const Partial<N>& even, const Partial<N>& odd) {
  Partial<N> both;
  for (int n = 0; n < N; ++n) {
    const I32 top = both.exponent[n] = std::max(even.exponent[n], odd.exponent[n]);
    both.sum[n] =
        rounded_down(even.sum[n], top - even.exponent[n]) + rounded_down(odd.sum[n], top - odd.exponent[n]);
  }
  return both;
}

// `reach` is how many binades below the products an accumulator still counts.
template <int N>
void accumulate(const Partial<N>& products, I32 reach, float* __restrict row) {
  for (int n = 0; n < N; ++n) {
    const U32 bits = bits_of(row[n]);
    const auto stored = static_cast<I32>(bits >> 23 & 0xFF);
    const I32 own = std::max(stored, 1) - 127, top = std::max(own, products.exponent[n]);
    const auto magnitude = static_cast<I32>((bits & 0x7FFFFF) | (stored != 0 ? 0x800000 : 0)) * 2;
    const I32 old =
        top - own > reach ? 0 : rounded_down(static_cast<I32>(bits) < 0 ? -magnitude : magnitude, top - own);
    // In units of 2^(top - 31).
    const I32 below = top - products.exponent[n];
    const double fresh = static_cast<double>(rounded_down(products.sum[n], std::max(below - 7, 0))) *
                         static_cast<double>(1 << std::max(7 - below, 0));
    const auto unit = std::bit_cast<double>(static_cast<U64>(top - 31 + 1023) << 52);
    const auto result = static_cast<float>((fresh + 128.0 * old) * unit);
    row[n] = stored == 0xFF ? row[n] : result;
  }
}

}  // namespace kassay::isa
