#include "framework/sums.h"

#include <vector>

namespace kassay::detection {
namespace {

template <bool kHopper>
void matrix_step(std::span<float> sums, std::span<const float> factors, const float* rows, Index stride) {
  constexpr Index kLanes = 64;
  constexpr float kUnits = kHopper ? 0x1p25F : 0x1p24F;
  const auto cut = [](float x) { return static_cast<int>(kHopper ? x : std::floor(x)); };
  for (Index first = 0; first < std::ssize(sums); first += kLanes) {
    const Index lanes = std::min(kLanes, std::ssize(sums) - first);
    float* sum = &sums[first];
    float per_unit[kLanes];
    int units[kLanes];
    for (Index j = 0; j < lanes; ++j) per_unit[j] = std::max(std::fabs(sum[j]), 0x1p-102F);
    for (Index i = 0; i < std::ssize(factors); ++i) {
      const float factor = factors[i], *row = rows + i * stride + first;
      for (Index j = 0; j < lanes; ++j) {
        const float size = std::fabs(factor * row[j]);
        per_unit[j] = size > per_unit[j] || std::isnan(size) ? size : per_unit[j];
      }
    }
    for (Index j = 0; j < lanes; ++j) {
      // 0 where an operand is not finite, which makes the sum NaN below.
      per_unit[j] = kUnits / std::bit_cast<float>(std::bit_cast<std::uint32_t>(per_unit[j]) & 0x7F800000U);
      units[j] = cut(per_unit[j] > 0 ? sum[j] * per_unit[j] : 0);
    }
    for (Index i = 0; i < std::ssize(factors); ++i) {
      const float factor = factors[i], *row = rows + i * stride + first;
      for (Index j = 0; j < lanes; ++j) {
        const float product = factor * row[j] * per_unit[j];
        units[j] += cut(per_unit[j] > 0 ? product : 0);
      }
    }
    for (Index j = 0; j < lanes; ++j) {
      constexpr std::uint64_t kKept = kHopper ? ~std::uint64_t{0} << 29 : ~std::uint64_t{0};
      const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(units[j])) & kKept;
      sum[j] = static_cast<float>(std::bit_cast<double>(bits)) / per_unit[j];
    }
  }
}

}  // namespace

void add_products(Sum method, std::span<float> sums, std::span<const float> factors, const float* rows,
                  Index stride) {
  const Index count = std::ssize(factors), width = std::ssize(sums);
  if (method == Sum::Serial || method == Sum::Fused || method == Sum::Backward) {
    for (Index step = 0; step < count; ++step) {
      const Index i = method == Sum::Backward ? count - 1 - step : step;
      const float factor = factors[i], *row = rows + i * stride;
      if (method == Sum::Fused) {
        for (Index j = 0; j < width; ++j) sums[j] = std::fma(factor, row[j], sums[j]);
      } else {
        for (Index j = 0; j < width; ++j) sums[j] += factor * row[j];
      }
    }
    return;
  }
  const Index step = method == Sum::Blocked ? 32 : method == Sum::Hopper ? 16 : 8;
  for (Index i = 0; i < count; i += step) {
    const std::span<const float> part = factors.subspan(i, std::min(step, count - i));
    if (method == Sum::Hopper) {
      matrix_step<true>(sums, part, rows + i * stride, stride);
    } else if (method == Sum::Mfma) {
      matrix_step<false>(sums, part, rows + i * stride, stride);
    } else {
      std::vector<float> block(width);
      add_products(Sum::Serial, block, part, rows + i * stride, stride);
      for (Index j = 0; j < width; ++j) sums[j] += block[j];
    }
  }
}

}  // namespace kassay::detection
