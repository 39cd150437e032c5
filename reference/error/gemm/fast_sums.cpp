#include "kassay/reference/error/gemm/fast_sums.h"

#include <algorithm>

#include "kassay/reference/error/gemm/fp8_unit.h"
#include "kassay/reference/support/vector_loop.h"

namespace kassay::gemm {
namespace {

constexpr std::uint32_t kExponentBits = 0x7F800000, kThirteenFractionBits = 0xFFFFFC00;
// Below any product of two codes.
constexpr float kNoProduct = 0x1p-60F;

float keep_bits(float x, std::uint32_t mask) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) & mask);
}
float larger(float x, float y) { return x < y ? y : x; }

// Products are not normalised, and a subnormal factor counts with the smallest normal exponent.
float power_in_product(float code, float min_normal) {
  return code == 0 ? 0 : larger(keep_bits(code, kExponentBits), min_normal);
}

// A result that meets NaN or an infinity is not modelled.
float finite_or_zero(double code) { return std::isfinite(code) ? static_cast<float>(code) : 0; }

double scale_of(const Factor& factor, Index row) {
  double scale = 1;
  if (factor.scales) factor.scales(row, 0, {&scale, 1});
  return scale;
}

}  // namespace

void FastSums::read_b() {
  b_codes_.resize(k_ * b_.rows);
  std::vector<double> codes(k_);
  for (Index j = 0; j < b_.rows; ++j) {
    b_.codes(j, 0, codes);
    for (Index i = 0; i < k_; ++i) b_codes_[i * b_.rows + j] = finite_or_zero(codes[i]);
  }
}

// Every step is exact in fp32: a product has 8 bits, and 33 terms are each below 2^15 places.
std::vector<Interval> FastSums::row(Index row) {
  if (b_codes_.empty()) read_b();
  const Index n = b_.rows;
  std::vector<double> codes(k_);
  a_.codes(row, 0, codes);
  std::vector<float> state(4 * n);
  float *sum = state.data(), *top = sum + n, *per_place = top + n, *highest = per_place + n;
  vector_loop([=, k = k_, a = codes.data(), b = b_codes_.data(),
               least = static_cast<float>(format_of(a_.type).min_normal)] {
    constexpr auto kProducts = static_cast<Index>(kFp8Products);
    constexpr auto kPlace = static_cast<float>(kFp8Step);
    const auto cut = [](float places) { return static_cast<float>(static_cast<std::int32_t>(places)); };
    for (Index first = 0; first < k; first += kProducts) {
      const Index end = std::min(first + kProducts, k);
      for (Index j = 0; j < n; ++j) top[j] = larger(keep_bits(sum[j], kExponentBits), kNoProduct);
      for (Index i = first; i < end; ++i) {
        const float power = power_in_product(finite_or_zero(a[i]), least);
        for (Index j = 0; j < n; ++j) top[j] = larger(top[j], power * power_in_product(b[i * n + j], least));
      }
      for (Index j = 0; j < n; ++j) {
        per_place[j] = 1 / (top[j] * kPlace);
        sum[j] = cut(sum[j] * per_place[j]);
        highest[j] = larger(highest[j], top[j]);
      }
      for (Index i = first; i < end; ++i) {
        const float code = finite_or_zero(a[i]);
        for (Index j = 0; j < n; ++j) sum[j] += cut(code * b[i * n + j] * per_place[j]);
      }
      for (Index j = 0; j < n; ++j) sum[j] = keep_bits(sum[j], kThirteenFractionBits) * top[j] * kPlace;
    }
  });
  std::vector<Interval> sums(n);
  const double a_scale = scale_of(a_, row);
  for (Index j = 0; j < n; ++j) {
    const double scale = a_scale * scale_of(b_, j);
    sums[j] = around(sum[j] * scale, kFp8Products * kFp8Step * highest[j] * std::fabs(scale));
  }
  return sums;
}

}  // namespace kassay::gemm
