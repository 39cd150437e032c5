// Conversions between fp32 and the storage types, written apart from the oracle's.
#pragma once

#include <cstdint>

#include "kassay/device/plugin.h"

namespace kassay::detection {

enum class Round : std::uint8_t { Even, Away, Truncate };

int bytes_of(kassay_dtype dtype);
float largest_of(kassay_dtype dtype);

float from_bits(kassay_dtype dtype, std::uint32_t bits);
// fp8, e2m1 and i8 saturate, and the last two store NaN as 0. e8m0 rounds down. An i64 must fit in 32 bits.
std::uint32_t to_bits(kassay_dtype dtype, float value, Round round = Round::Even);

inline float round_to(kassay_dtype dtype, float value, Round round = Round::Even) {
  return from_bits(dtype, to_bits(dtype, value, round));
}

}  // namespace kassay::detection
