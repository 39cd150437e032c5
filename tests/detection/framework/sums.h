// The ways in which kernels add up the products of a matrix multiplication, in fp32.
#pragma once

#include <span>

#include "framework/host.h"

namespace kassay::detection {

enum class Sum : std::uint8_t {
  Serial,
  Fused,
  Backward,
  Blocked,  // 32 terms at a time
  Hopper,   // tensor cores: 16 products a step, cut to 25 bits below the largest, the sum toward zero
  Mfma      // gfx942: 8 products a step, floored to 24 bits below the largest, the sum to nearest
};

// sums[j] += Σ factors[i] · rows[i · stride + j]
void add_products(Sum method, std::span<float> sums, std::span<const float> factors, const float* rows,
                  Index stride);

}  // namespace kassay::detection
