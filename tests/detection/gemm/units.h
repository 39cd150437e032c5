// Ways to add products, among them bit models of matrix units after MMA-Sim (arXiv 2511.10909).
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

namespace kassay::detection::gemm {

using Floats = std::span<const float>;

// Gives sum + a·b. `least` is the exponent of the factors' smallest normal number.
using Dot = float (*)(float sum, Floats a, Floats b, int least);

inline int exponent_of(double x) {
  return static_cast<int>(std::bit_cast<std::uint64_t>(x) >> 52 & 0x7FF) - 1023;
}
inline double two_to(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(std::clamp(exponent, -1022, 1023) + 1023) << 52);
}
// To a multiple of 2^place.
inline double toward_zero(double x, int place) { return std::trunc(x * two_to(-place)) * two_to(place); }
inline double downward(double x, int place) { return std::floor(x * two_to(-place)) * two_to(place); }

// Products are not normalised, and a subnormal factor counts with the smallest normal exponent.
inline int largest_exponent(Floats a, Floats b, int least) {
  int largest = -600;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] != 0 && b[i] != 0)
      largest = std::max(largest, std::max(exponent_of(a[i]), least) + std::max(exponent_of(b[i]), least));
  }
  return largest;
}

inline double cut_products(Floats a, Floats b, int place) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += toward_zero(double{a[i]} * b[i], place);
  return sum;
}

// A step cuts its products and the sum at kKept bits below the largest, and truncates the result.
template <std::size_t kProducts, int kKept, int kResultBits>
float nvidia(float sum, Floats a, Floats b, int least) {
  for (std::size_t first = 0; first < a.size(); first += kProducts) {
    const std::size_t count = std::min(kProducts, a.size() - first);
    const Floats x = a.subspan(first, count), y = b.subspan(first, count);
    const int place = std::min(std::max(largest_exponent(x, y, least), exponent_of(sum)), 600) - kKept;
    const double total = toward_zero(sum, place) + cut_products(x, y, place);
    sum = static_cast<float>(
        total == 0 ? 0 : toward_zero(total, std::min(exponent_of(total), 600) - kResultBits));
  }
  return sum;
}

inline constexpr Dot kAmpere = nvidia<8, 24, 23>, kHopper = nvidia<16, 25, 23>,
                     kHopperFast = nvidia<32, 13, 13>;

inline float hopper_promoted(float sum, Floats a, Floats b, int least) {
  for (std::size_t first = 0; first < a.size(); first += 128) {
    const std::size_t count = std::min<std::size_t>(128, a.size() - first);
    sum += kHopperFast(0, a.subspan(first, count), b.subspan(first, count), least);
  }
  return sum;
}

// Eight products are cut at 24 bits. Their sum, at 31 bits, and the accumulator are aligned downward.
inline float mi300(float sum, Floats a, Floats b, int least) {
  for (std::size_t first = 0; first < a.size(); first += 8) {
    const std::size_t count = std::min<std::size_t>(8, a.size() - first);
    const Floats x = a.subspan(first, count), y = b.subspan(first, count);
    const int own = std::min(largest_exponent(x, y, least), 600),
              top = std::min(std::max(own, exponent_of(sum)), 600);
    sum = static_cast<float>(downward(cut_products(x, y, own - 24), top - 31) + downward(sum, top - 24));
  }
  return sum;
}

inline float chain(float sum, Floats a, Floats b, int /*least*/) {
  for (std::size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

// As a wave does it in a matrix-vector product.
inline float lanes(float sum, Floats a, Floats b, int /*least*/) {
  std::array<float, 32> parts{};
  for (std::size_t i = 0; i < a.size(); ++i) parts[i % 32] = std::fma(a[i], b[i], parts[i % 32]);
  for (std::size_t half = 16; half > 0; half /= 2) {
    for (std::size_t lane = 0; lane < half; ++lane) parts[lane] += parts[lane + half];
  }
  return sum + parts[0];
}

}  // namespace kassay::detection::gemm
