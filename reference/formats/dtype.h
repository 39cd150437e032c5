// The storage types and the facts that define each.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kassay {

// E2M1 is stored in pairs (pairs.h). E8M0 is a power of two, with no sign and no zero. I64 is for indices,
// and is exact up to 2^52.
enum class DType : std::uint8_t {
  F32,
  F16,
  BF16,
  E4M3FN,
  E4M3FNUZ,
  E5M2,
  E5M2FNUZ,
  I8,
  I32,
  F64,
  E2M1,
  E8M0,
  I64
};

struct Format {
  std::string_view name;
  int bytes;          // in a Tensor
  int fraction_bits;  // 0 for integers
  double min_normal;  // 1 for integers
  double max;         // largest finite value
  std::uint64_t nan_code;
  bool has_infinity;
  bool has_negative_zero;

  [[nodiscard]] constexpr bool is_integer() const { return fraction_bits == 0 && min_normal == 1; }
  [[nodiscard]] constexpr bool has_nan() const { return nan_code != 0; }
  // The largest relative error of rounding to nearest: 2^-8 for bf16, 2^-11 for f16.
  [[nodiscard]] constexpr double unit_roundoff() const {
    return 0.5 / static_cast<double>(1ULL << fraction_bits);
  }
  [[nodiscard]] constexpr double min_subnormal() const { return min_normal * 2 * unit_roundoff(); }
};

inline constexpr std::array<Format, 13> kFormats{{
    {"f32", 4, 23, 0x1p-126, 0x1.fffffep127, 0x7FC00000, true, true},
    {"f16", 2, 10, 0x1p-14, 65504, 0x7E00, true, true},
    {"bf16", 2, 7, 0x1p-126, 0x1.fep127, 0x7FC0, true, true},
    {"e4m3fn", 1, 3, 0x1p-6, 448, 0x7F, false, true},
    {"e4m3fnuz", 1, 3, 0x1p-7, 240, 0x80, false, false},
    {"e5m2", 1, 2, 0x1p-14, 57344, 0x7E, true, true},
    {"e5m2fnuz", 1, 2, 0x1p-15, 57344, 0x80, false, false},
    {"i8", 1, 0, 1, 127, 0, false, false},
    {"i32", 4, 0, 1, 2147483647, 0, false, false},
    {"f64", 8, 52, 0x1p-1022, 0x1.fffffffffffffp1023, 0x7FF8000000000000, true, true},
    {"e2m1", 1, 1, 1, 6, 0, false, true},
    {"e8m0", 1, 0, 0x1p-127, 0x1p127, 0xFF, false, false},
    {"i64", 8, 0, 1, 0x1p52, 0, false, false},
}};

constexpr const Format& format_of(DType dtype) { return kFormats[static_cast<std::size_t>(dtype)]; }
constexpr int bytes_of(DType dtype) { return format_of(dtype).bytes; }
inline std::string name_of(DType dtype) { return std::string(format_of(dtype).name); }

// Takes our names and other libraries' spellings: "bfloat16", "torch.bfloat16", "BF16", "F8_E4M3".
std::optional<DType> find_dtype(std::string_view name);
// The same, but throws InputError with the nearest name.
DType parse_dtype(std::string_view name);

}  // namespace kassay
