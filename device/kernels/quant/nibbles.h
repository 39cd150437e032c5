// e2m1 codes in half the instructions of to_e2m1, for values that carry a rounding error already: ties go
// away from zero, as they would if that error were one place greater.
#pragma once

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels::quant {

// Times this, e2m1's numbers are the least of f16, and a code is the sign and bits 9 to 11.
inline constexpr float kE2m1AsF16 = 0x1p-14F;

// Of four numbers as f16, rounded toward zero and limited to e2m1's largest: the upper bytes.
__device__ __forceinline__ std::uint32_t upper_bytes(const Pack<float, 4>& four) {
  std::uint32_t bytes = 0;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 860
  asm("{.reg .b32 low, high; cvt.rz.f16x2.f32 low, %2, %1; cvt.rz.f16x2.f32 high, %4, %3;"
      " min.xorsign.abs.f16x2 low, low, %5; min.xorsign.abs.f16x2 high, high, %5;"
      " prmt.b32 %0, low, high, 0x7531;}"
      : "=r"(bytes)
      : "f"(four.x[0]), "f"(four.x[1]), "f"(four.x[2]), "f"(four.x[3]), "r"(0x0E000E00));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float magnitude = fminf(fabsf(four.x[i]), 6 * kE2m1AsF16);
    const std::uint32_t fields = magnitude < kE2m1AsF16
                                     ? static_cast<std::uint32_t>(magnitude * 0x1p16F)
                                     : (bit_cast<std::uint32_t>(magnitude) >> 21) - ((127 - 15) << 2);
    bytes |= (bit_cast<std::uint32_t>(four.x[i]) >> 31 << 7 | fields) << 8 * i;
  }
#endif
  return bytes;
}

// False for NaN too.
__device__ __forceinline__ bool suits_nibbles(float factor) { return factor >= 0x1p-126F / kE2m1AsF16; }

// The codes of the products with a factor that suits_nibbles().
template <int N>
__device__ __forceinline__ Pack<std::uint8_t, N / 2> nibbles(const Pack<float, N>& z, float factor) {
  factor *= kE2m1AsF16;
  Pack<std::uint32_t, N / 8> words;
#pragma unroll
  for (int k = 0; k < N / 8; ++k) {
    const auto rounded = [&](int first) {
      const float* x = z.x + 8 * k + first;
      return upper_bytes({{x[0] * factor, x[2] * factor, x[4] * factor, x[6] * factor}}) + 0x01010101U;
    };
    const std::uint32_t even = rounded(0), odd = rounded(1);
    // Bits 4 to 6 of each byte are zero.
    words.x[k] = ((even >> 1 | even >> 4) & 0x0F0F0F0FU) | ((odd << 3 | odd) & 0xF0F0F0F0U);
  }
  return bit_cast<Pack<std::uint8_t, N / 2>>(words);
}

}  // namespace kassay::kernels::quant
