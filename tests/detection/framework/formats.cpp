#include "framework/formats.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace kassay::detection {
namespace {

// The codes are of magnitudes. `infinity` is 0 where there is none.
struct Layout {
  int width, fraction, bias;
  std::uint32_t largest, infinity, nan;

  [[nodiscard]] constexpr std::uint32_t sign() const { return 1U << (width - 1); }
};

constexpr Layout kF16{16, 10, 15, 0x7BFF, 0x7C00, 0x7E00};
constexpr Layout kBf16{16, 7, 127, 0x7F7F, 0x7F80, 0x7FC0};

constexpr Layout code_layout(kassay_dtype dtype) {
  if (dtype == KASSAY_E2M1) return {4, 1, 1, 7, 0, 0};
  if (dtype == KASSAY_E4M3FN) return {8, 3, 7, 0x7E, 0, 0x7F};
  if (dtype == KASSAY_E4M3FNUZ) return {8, 3, 8, 0x7F, 0, 0x80};
  if (dtype == KASSAY_E5M2) return {8, 2, 15, 0x7B, 0x7C, 0x7E};
  return {8, 2, 16, 0x7F, 0, 0x80};
}

inline float widen(const Layout& layout, std::uint32_t bits) {
  const std::uint32_t code = bits & (layout.sign() - 1);
  if ((bits == layout.nan && bits != 0) || (code > layout.largest && code != layout.infinity)) return NAN;
  const int exponent = static_cast<int>(code >> layout.fraction);
  const std::uint32_t one = 1U << layout.fraction;
  const auto unit = std::bit_cast<float>((std::max(exponent, 1) - layout.bias - layout.fraction + 127) << 23);
  const float size =
      code > layout.largest ? INFINITY : static_cast<float>(code % one + (exponent > 0 ? one : 0)) * unit;
  return (bits & layout.sign()) != 0 ? -size : size;
}

inline std::uint32_t narrow(const Layout& layout, float value, Round round) {
  if (std::isnan(value)) return layout.nan;
  const auto bits = std::bit_cast<std::uint32_t>(std::fabs(value));
  const std::uint64_t significand = (bits & 0x7FFFFF) | (bits >> 23 != 0 ? 0x800000 : 0);
  const int exponent = std::max(static_cast<int>(bits >> 23), 1) - 127 + layout.bias;
  const int shift = std::min(23 - layout.fraction + std::max(1 - exponent, 0), 40);
  const std::uint64_t half = std::uint64_t{1} << (shift - 1);
  const std::uint64_t push = round == Round::Truncate ? 0
                             : round == Round::Away   ? half
                                                      : half - 1 + (significand >> shift & 1);
  // The leading bit of the significand adds the last 1 to the exponent field.
  auto code = static_cast<std::uint32_t>((std::max(exponent - 1, 0) << layout.fraction) +
                                         ((significand + push) >> shift));
  if (code > layout.largest) {
    const bool overflows = layout.width == 16 && (round != Round::Truncate || std::isinf(value));
    code = overflows ? layout.infinity : layout.largest;
  }
  const bool keeps_sign = std::signbit(value) && (code != 0 || layout.nan != layout.sign());
  return code | (keeps_sign ? layout.sign() : 0);
}

}  // namespace

int bytes_of(kassay_dtype dtype) {
  if (dtype == KASSAY_I64) return 8;
  if (dtype == KASSAY_F32 || dtype == KASSAY_I32) return 4;
  return dtype == KASSAY_F16 || dtype == KASSAY_BF16 ? 2 : 1;
}

float largest_of(kassay_dtype dtype) { return round_to(dtype, 0x1.fffffep127F, Round::Truncate); }

float from_bits(kassay_dtype dtype, std::uint32_t bits) {
  if (dtype == KASSAY_BF16) return std::bit_cast<float>(bits << 16);
  if (dtype == KASSAY_F32) return std::bit_cast<float>(bits);
  if (dtype == KASSAY_F16) return widen(kF16, bits);
  if (dtype == KASSAY_I8) return static_cast<std::int8_t>(bits);
  if (dtype == KASSAY_I32 || dtype == KASSAY_I64) return static_cast<float>(static_cast<std::int32_t>(bits));
  if (dtype == KASSAY_E8M0) return bits == 255 ? NAN : std::ldexp(1.0F, static_cast<int>(bits) - 127);
  return widen(code_layout(dtype), bits);
}

std::uint32_t to_bits(kassay_dtype dtype, float value, Round round) {
  if (dtype == KASSAY_BF16) return narrow(kBf16, value, round);
  if (dtype == KASSAY_F32) return std::bit_cast<std::uint32_t>(value);
  if (dtype == KASSAY_F16) return narrow(kF16, value, round);
  if (dtype == KASSAY_I32 || dtype == KASSAY_I64) return static_cast<std::int32_t>(value);
  if (dtype == KASSAY_E8M0) return std::isnan(value) ? 255 : std::clamp(std::ilogb(value), -127, 127) + 127;
  if (dtype != KASSAY_I8) return narrow(code_layout(dtype), value, round);
  if (std::isnan(value)) return 0;
  const float whole = round == Round::Truncate ? std::trunc(value)
                      : round == Round::Away   ? std::round(value)
                                               : std::nearbyint(value);
  return static_cast<std::uint8_t>(static_cast<int>(std::clamp(whole, -128.0F, 127.0F)));
}

}  // namespace kassay::detection
