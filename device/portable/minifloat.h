// Narrow floating-point formats by integer arithmetic, for chips that have no instruction for them.
#pragma once

#include "kassay/device/portable/target.h"

namespace kassay::gpu {

enum class Specials : std::uint8_t {
  kIeee,          // The top exponent holds Inf and NaN.
  kFinite,        // No Inf; all ones is NaN.
  kUnsignedZero,  // No Inf; the code of -0 is NaN.
};

template <int kExponentBits, int kFractionBits, Specials kSpecials>
struct Minifloat {
  static constexpr bool kUnsignedZero = kSpecials == Specials::kUnsignedZero;
  static constexpr int kBias = (1 << (kExponentBits - 1)) - (kUnsignedZero ? 0 : 1);
  static constexpr int kDroppedBits = 23 - kFractionBits;
  static constexpr std::uint32_t kSign = 1U << (kExponentBits + kFractionBits);
  static constexpr std::uint32_t kNan = kUnsignedZero ? kSign : kSign - 1;
  static constexpr std::uint32_t kLargest = kSign - 1 -
                                            (kSpecials == Specials::kIeee ? 1U << kFractionBits
                                             : kUnsignedZero              ? 0
                                                                          : 1);
  // As f32 bits: the difference of the biases, the least normal number, and the number whose last place
  // is this format's least subnormal.
  static constexpr std::uint32_t kRebias = std::uint32_t{127 - kBias} << 23;
  static constexpr std::uint32_t kLeastNormal = kRebias + (1U << 23);
  static constexpr std::uint32_t kAligner = kLeastNormal + (std::uint32_t{kDroppedBits} << 23);

  __host__ __device__ static float decode(std::uint32_t code) {
    const std::uint32_t magnitude = code & (kSign - 1);
    float value = bit_cast<float>((magnitude << kDroppedBits) + kRebias);
    if (magnitude >> kFractionBits == 0) {
      value = bit_cast<float>(kAligner + magnitude) - bit_cast<float>(std::uint32_t{kAligner});
    }
    if (magnitude > kLargest || code == kNan) {
      const bool infinite = kSpecials == Specials::kIeee && magnitude == kLargest + 1;
      value = bit_cast<float>(infinite ? 0x7F800000U : 0x7FC00000U);
    }
    return (code & kSign) != 0 ? -value : value;
  }

  // Rounds to nearest even. `overflow` is the magnitude code for all that rounds past the largest number.
  __host__ __device__ static std::uint32_t encode(float x, std::uint32_t overflow = kLargest) {
    const auto bits = bit_cast<std::uint32_t>(x);
    const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
    const std::uint32_t limit = (overflow << kDroppedBits) + kRebias;
    const std::uint32_t clamped = magnitude < limit ? magnitude : limit;
    const std::uint32_t exponent = clamped & 0x7F800000U;
    const std::uint32_t binade = (exponent > kLeastNormal ? exponent : kLeastNormal) - kLeastNormal;
    // The fp32 adder does the rounding, and leaves the significand in the sum's last places.
    const std::uint32_t aligner = kAligner + binade;
    const auto sum = bit_cast<std::uint32_t>(bit_cast<float>(clamped) + bit_cast<float>(aligner));
    const std::uint32_t code = sum - aligner + (binade >> kDroppedBits);
    const bool negative = kUnsignedZero ? x < -decode(1) / 2 : bits != magnitude;
    return magnitude > 0x7F800000U ? std::uint32_t{kNan} : negative ? code + kSign : code;
  }
};

}  // namespace kassay::gpu
