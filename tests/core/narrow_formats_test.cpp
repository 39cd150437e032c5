// e2m1, e8m0 and i64. The values are those of the OCP Microscaling specification.
#include <doctest/doctest.h>

#include <array>

#include "kassay/reference/formats/codec.h"
#include "kassay/reference/formats/pairs.h"
#include "kassay/reference/op/variant.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::test {

TEST_CASE("e2m1 has eight magnitudes, sends ties to the even code, and saturates") {
  constexpr std::array kMagnitudes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  for (unsigned code = 0; code < 8; ++code) {
    CHECK(decode(DType::E2M1, code) == kMagnitudes[code]);
    CHECK(decode(DType::E2M1, code + 8) == -kMagnitudes[code]);
    CHECK(encode(DType::E2M1, -kMagnitudes[code]) == code + 8);
    if (code == 7) continue;
    const double tie = (kMagnitudes[code] + kMagnitudes[code + 1]) / 2;
    CHECK(encode(DType::E2M1, tie) == code + code % 2);
    CHECK(encode(DType::E2M1, tie, Rounding::TiesAway) == code + 1);
    CHECK(encode(DType::E2M1, tie, Rounding::Truncate) == code);
  }
  CHECK(encode(DType::E2M1, 7.0) == 7);
  CHECK(encode(DType::E2M1, -kInfinity) == 15);
}

TEST_CASE("e8m0 is a power of two, and is neither an integer nor truncated") {
  for (int code = 0; code < 255; ++code) {
    CHECK(decode(DType::E8M0, code) == std::ldexp(1.0, code - 127));
    CHECK(encode(DType::E8M0, std::ldexp(1.0, code - 127)) == code);
  }
  CHECK(std::isnan(decode(DType::E8M0, 255)));
  CHECK(encode(DType::E8M0, kNaN) == 255);
  CHECK(encode(DType::E8M0, 0.0) == 0);
  CHECK(encode(DType::E8M0, kInfinity) == 254);
  CHECK_FALSE(format_of(DType::E8M0).is_integer());
  CHECK(Variant{.codes = Rounding::Truncate}.rounding(DType::E8M0) == Rounding::NearestEven);
}

TEST_CASE("i64 holds indices past i32") {
  for (const Index index : {Index{-1}, Index{1} << 40}) {
    CHECK(static_cast<Index>(encode(DType::I64, static_cast<double>(index))) == index);
    CHECK(decode(DType::I64, index) == static_cast<double>(index));
  }
  CHECK(round_to(DType::I64, 2.5) == 2);
}

TEST_CASE("e2m1 is packed with the even element low, and any run of it can be read back") {
  const std::vector<double> values{0.5, -6, 1, 2, -0.5, 3, 4, 1.5};
  const Tensor pairs = packed(Tensor::from_values({DType::E2M1, {2, 4}}, values));
  REQUIRE(pairs.shape() == Shape{2, 2});
  std::array<std::byte, 4> bytes{};
  pairs.read_bits(0, 4, bytes.data());
  CHECK(bytes == std::array{std::byte{0xF1}, std::byte{0x42}, std::byte{0x59}, std::byte{0x36}});
  CHECK(unpacked(pairs).values() == values);
  CHECK(unpacked(pairs).values(3, 2) == std::vector<double>{2, -0.5});
  CHECK_THROWS_AS(packed(Tensor::from_values({DType::E2M1, {8, 1}}, values)), InputError);
}

}  // namespace kassay::test
