// Values to stored bits and back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kassay/reference/formats/rounding.h"

namespace kassay {

// `bits` holds values.size() elements of the dtype, little-endian, at any alignment.
void decode(DType dtype, const std::byte* bits, std::span<double> values);
// Rounds as Rounder does. An integer type stores NaN as 0.
void encode(DType dtype, std::span<const double> values, std::byte* bits,
            Rounding mode = Rounding::NearestEven);

double decode(DType dtype, std::uint64_t code);
std::uint64_t encode(DType dtype, double value, Rounding mode = Rounding::NearestEven);

}  // namespace kassay
