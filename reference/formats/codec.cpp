#include "kassay/reference/formats/codec.h"

#include <cstring>

#include "kassay/reference/support/vector_loop.h"

namespace kassay {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class Code, class ToValue>
void decode_each(const std::byte* bits, std::span<double> values, ToValue to_value) {
  vector_loop([=, size = values.size()] {
    KASSAY_INDEPENDENT_ITERATIONS
    for (std::size_t i = 0; i < size; ++i) {
      Code code;
      std::memcpy(&code, bits + i * sizeof code, sizeof code);
      values[i] = to_value(code);
    }
  });
}

template <class Code, class ToCode>
void encode_each(std::span<const double> values, std::byte* bits, const Rounder round, ToCode to_code) {
  vector_loop([=, size = values.size()] {
    KASSAY_INDEPENDENT_ITERATIONS
    for (std::size_t i = 0; i < size; ++i) {
      const auto code = static_cast<Code>(to_code(round(values[i])));
      std::memcpy(bits + i * sizeof code, &code, sizeof code);
    }
  });
}

// Scaled so that the format's smallest normal is f32's, a small float's fields line up with f32's.
float f32_alignment(const Format& format) { return static_cast<float>(format.min_normal * 0x1p126); }

template <class Code>
void decode_small_float(const Format& format, const std::byte* bits, std::span<double> values) {
  constexpr std::uint32_t kSign = 1U << (8 * sizeof(Code) - 1);
  const int shift = 23 - format.fraction_bits;
  const float scale = f32_alignment(format);
  const auto max_code = std::bit_cast<std::uint32_t>(static_cast<float>(format.max) / scale) >> shift;
  const std::uint32_t infinity_code = format.has_infinity ? max_code + 1 : 0;
  const auto nan_code = static_cast<std::uint32_t>(format.nan_code);
  decode_each<Code>(bits, values, [=](std::uint32_t code) {
    const std::uint32_t field = code & (kSign - 1);
    const float beyond = static_cast<float>(field == infinity_code ? kInfinity : kNaN);
    const float magnitude = field > max_code ? beyond : std::bit_cast<float>(field << shift) * scale;
    return code == nan_code ? static_cast<float>(kNaN) : (code & kSign) != 0 ? -magnitude : magnitude;
  });
}

template <class Code>
void encode_small_float(const Format& format, std::span<const double> values, std::byte* bits,
                        Rounder round) {
  constexpr std::uint32_t kSign = 1U << (8 * sizeof(Code) - 1);
  const int shift = 23 - format.fraction_bits;
  const float scale = 1 / f32_alignment(format);
  const auto nan_code = static_cast<std::uint32_t>(format.nan_code);
  const std::uint32_t zero_sign = format.has_negative_zero ? kSign : 0;
  encode_each<Code>(values, bits, round, [=](double rounded) {
    const auto value = static_cast<float>(rounded);
    // Masking turns f32's infinity into the format's own.
    const std::uint32_t field =
        (std::bit_cast<std::uint32_t>(std::fabs(value) * scale) >> shift) & (kSign - 1);
    const std::uint32_t sign = field == 0 ? zero_sign : kSign;
    return std::isnan(value) ? nan_code : field | (std::bit_cast<std::int32_t>(value) < 0 ? sign : 0);
  });
}

// From a table, since the arithmetic vectorises badly on bytes.
void decode_fp8(DType dtype, const std::byte* bits, std::span<double> values) {
  static const auto kTables = [] {
    std::array<std::byte, 256> codes;
    for (std::size_t code = 0; code < codes.size(); ++code) codes[code] = static_cast<std::byte>(code);
    std::array<std::array<double, 256>, kFormats.size()> tables{};
    for (const DType type : {DType::E4M3FN, DType::E4M3FNUZ, DType::E5M2, DType::E5M2FNUZ})
      decode_small_float<std::uint8_t>(format_of(type), codes.data(), tables[static_cast<std::size_t>(type)]);
    return tables;
  }();
  const double* table = kTables[static_cast<std::size_t>(dtype)].data();
#pragma GCC unroll 8
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = table[static_cast<std::uint8_t>(bits[i])];
}

// The magnitudes are 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
double from_e2m1(std::uint32_t code) {
  const auto field = static_cast<double>(code & 7);
  const double magnitude = field <= 4 ? field / 2 : field == 7 ? 6 : field - 2;
  return (code & 8) != 0 ? -magnitude : magnitude;
}

int to_e2m1(double rounded) {
  const double magnitude = std::fabs(rounded);
  const double field = magnitude <= 2 ? 2 * magnitude : at_most(magnitude + 2, 7);
  return std::isnan(rounded) ? 0 : static_cast<int>(field) + (std::signbit(rounded) ? 8 : 0);
}

constexpr std::uint64_t kE8m0Rebias = 1023 - 127;

double from_e8m0(std::uint64_t code) {
  return code == 0xFF ? kNaN : std::bit_cast<double>((code + kE8m0Rebias) << 52);
}

std::uint64_t to_e8m0(double rounded) {
  const auto bits = std::bit_cast<std::uint64_t>(at_least(rounded, format_of(DType::E8M0).min_normal));
  return std::isnan(rounded) ? 0xFF : (bits >> 52) - kE8m0Rebias;
}

}  // namespace

void decode(DType dtype, const std::byte* bits, std::span<double> values) {
  const auto same = [](auto value) { return value; };
  switch (dtype) {
    case DType::F64:
      return decode_each<double>(bits, values, same);
    case DType::F32:
      return decode_each<float>(bits, values, same);
    case DType::I32:
      return decode_each<std::int32_t>(bits, values, same);
    case DType::I64:
      return decode_each<std::int64_t>(bits, values,
                                       [](std::int64_t value) { return static_cast<double>(value); });
    case DType::E2M1:
      return decode_each<std::uint8_t>(bits, values, from_e2m1);
    case DType::E8M0:
      return decode_each<std::uint8_t>(bits, values, from_e8m0);
    case DType::I8:
      return decode_each<std::int8_t>(bits, values, same);
    case DType::BF16:
      return decode_each<std::uint16_t>(bits, values,
                                        [](std::uint32_t code) { return std::bit_cast<float>(code << 16); });
    case DType::F16:
      return decode_small_float<std::uint16_t>(format_of(dtype), bits, values);
    default:
      return decode_fp8(dtype, bits, values);
  }
}

void encode(DType dtype, std::span<const double> values, std::byte* bits, Rounding mode) {
  const Rounder round(dtype, mode);
  const auto same = [](double value) { return value; };
  const auto whole = [](double value) { return static_cast<std::int32_t>(std::isnan(value) ? 0 : value); };
  switch (dtype) {
    case DType::F64:
      return encode_each<double>(values, bits, round, same);
    case DType::F32:
      return encode_each<float>(values, bits, round, same);
    case DType::I32:
      return encode_each<std::int32_t>(values, bits, round, whole);
    case DType::I64:
      return encode_each<std::int64_t>(values, bits, round,
                                       [](double value) { return std::isnan(value) ? 0 : value; });
    case DType::E2M1:
      return encode_each<std::uint8_t>(values, bits, round, to_e2m1);
    case DType::E8M0:
      return encode_each<std::uint8_t>(values, bits, round, to_e8m0);
    case DType::I8:
      return encode_each<std::int8_t>(values, bits, round, whole);
    case DType::BF16:
    case DType::F16:
      return encode_small_float<std::uint16_t>(format_of(dtype), values, bits, round);
    default:
      return encode_small_float<std::uint8_t>(format_of(dtype), values, bits, round);
  }
}

double decode(DType dtype, std::uint64_t code) {
  double value = 0;
  decode(dtype, reinterpret_cast<const std::byte*>(&code), {&value, 1});
  return value;
}

std::uint64_t encode(DType dtype, double value, Rounding mode) {
  std::uint64_t code = 0;
  encode(dtype, {&value, 1}, reinterpret_cast<std::byte*>(&code), mode);
  return code;
}

}  // namespace kassay
