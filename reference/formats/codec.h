// Values to stored bits and back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kassay/reference/formats/rounding.h"

namespace kassay {

// `bits` holds values.size() elements of the dtype, little-endian, at any alignment.
void decode(DType dtype, const std::byte* bits, std::span<double> values);
// Rounds as Rounder does. A type with no NaN stores it as 0, and e8m0 stores zero or less as 2^-127.
void encode(DType dtype, std::span<const double> values, std::byte* bits,
            Rounding mode = Rounding::NearestEven);

double decode(DType dtype, std::uint64_t code);
std::uint64_t encode(DType dtype, double value, Rounding mode = Rounding::NearestEven);

}  // namespace kassay
