// Every code and every tie of each format, against its published bit layout and MPFR.
#include <doctest/doctest.h>
#include <mpfr.h>

#include <vector>

#include "kassay/reference/cases/random.h"
#include "kassay/reference/formats/codec.h"

namespace kassay::test {
namespace {

// From IEEE 754, the OCP 8-bit specification and AMD's fnuz types; not from kFormats.
struct Layout {
  DType dtype;
  int exponent_bits, fraction_bits, bias;
  enum : std::uint8_t { kIeee, kOneNan, kNanForMinusZero } specials;

  [[nodiscard]] unsigned sign_bit() const { return 1U << (exponent_bits + fraction_bits); }

  [[nodiscard]] double value(unsigned code) const {
    const unsigned field = code & (sign_bit() - 1);
    const unsigned fraction = field & ((1U << fraction_bits) - 1);
    const int exponent = static_cast<int>(field >> fraction_bits);
    const double sign = (code & sign_bit()) != 0 ? -1 : 1;
    if (specials == kNanForMinusZero && code == sign_bit()) return kNaN;
    if (specials == kOneNan && field == sign_bit() - 1) return kNaN;
    if (specials == kIeee && exponent == (1 << exponent_bits) - 1)
      return fraction == 0 ? sign * kInfinity : kNaN;
    if (exponent == 0) return sign * std::ldexp(fraction, 1 - bias - fraction_bits);
    return sign * std::ldexp(fraction + (1U << fraction_bits), exponent - bias - fraction_bits);
  }

  // With no upper limit on the exponent.
  [[nodiscard]] double mpfr_rounded(double x, mpfr_rnd_t mode) const {
    const mpfr_exp_t saved = mpfr_get_emin();
    mpfr_set_emin(2 - bias - fraction_bits);
    mpfr_t rounded;
    mpfr_init2(rounded, fraction_bits + 1);
    mpfr_subnormalize(rounded, mpfr_set_d(rounded, x, mode), mode);
    const double result = mpfr_get_d(rounded, MPFR_RNDN);
    mpfr_clear(rounded);
    mpfr_set_emin(saved);
    return result;
  }
};

constexpr std::array<Layout, 6> kLayouts{{{DType::F16, 5, 10, 15, Layout::kIeee},
                                          {DType::BF16, 8, 7, 127, Layout::kIeee},
                                          {DType::E4M3FN, 4, 3, 7, Layout::kOneNan},
                                          {DType::E4M3FNUZ, 4, 3, 8, Layout::kNanForMinusZero},
                                          {DType::E5M2, 5, 2, 15, Layout::kIeee},
                                          {DType::E5M2FNUZ, 5, 2, 16, Layout::kNanForMinusZero}}};
constexpr std::array kModes{Rounding::NearestEven, Rounding::TiesAway, Rounding::Truncate};

TEST_CASE("every code decodes as its layout says, and encodes back in every mode") {
  for (const Layout& layout : kLayouts) {
    for (unsigned code = 0; code < 2 * layout.sign_bit(); ++code) {
      INFO(name_of(layout.dtype), " ", code);
      const double value = layout.value(code);
      const double decoded = decode(layout.dtype, code);
      if (std::isnan(value)) {
        REQUIRE((std::isnan(decoded) && std::isnan(layout.value(encode(layout.dtype, value)))));
        continue;
      }
      REQUIRE((decoded == value && std::signbit(decoded) == std::signbit(value)));
      for (const Rounding mode : kModes) REQUIRE(encode(layout.dtype, value, mode) == code);
    }
  }
}

TEST_CASE("every tie, and the doubles beside it, round as MPFR does") {
  for (const Layout& layout : kLayouts) {
    for (unsigned code = 0; code + 1 < layout.sign_bit() && std::isfinite(layout.value(code + 1)); ++code) {
      const double tie = (layout.value(code) + layout.value(code + 1)) / 2;
      // Through f32 the neighbours would fall on the tie.
      for (const double magnitude : {std::nextafter(tie, 0), tie, std::nextafter(tie, kInfinity)}) {
        for (const double x : {magnitude, -magnitude}) {
          INFO(name_of(layout.dtype), " ", x);
          const auto stored = [&](Rounding mode) { return layout.value(encode(layout.dtype, x, mode)); };
          REQUIRE(stored(Rounding::NearestEven) == layout.mpfr_rounded(x, MPFR_RNDN));
          REQUIRE(stored(Rounding::Truncate) == layout.mpfr_rounded(x, MPFR_RNDZ));
          REQUIRE(stored(Rounding::TiesAway) ==
                  layout.mpfr_rounded(x, magnitude == tie ? MPFR_RNDA : MPFR_RNDN));
        }
      }
    }
  }
}

TEST_CASE("int8 rounds as the C library does, and saturates") {
  for (int half = -300; half <= 300; ++half) {
    for (const double x : {std::nextafter(half / 2.0, -1000), half / 2.0, std::nextafter(half / 2.0, 1000)}) {
      const auto stored = [&](Rounding mode) { return decode(DType::I8, encode(DType::I8, x, mode)); };
      REQUIRE(stored(Rounding::NearestEven) == std::clamp(std::nearbyint(x), -128.0, 127.0));
      REQUIRE(stored(Rounding::TiesAway) == std::clamp(std::round(x), -128.0, 127.0));
      REQUIRE(stored(Rounding::Truncate) == std::clamp(std::trunc(x), -128.0, 127.0));
    }
  }
}

TEST_CASE("f32 rounds as the hardware does, and f64 is left alone") {
  const Random random(1);
  for (Index i = 0; i < 100000; ++i) {
    const double x = random.uniform(i, -1, 1) * power_of_two(random.fork(0).below(i, 280) - 153);
    REQUIRE(round_to(DType::F32, x) == static_cast<float>(x));
    REQUIRE(round_to(DType::F64, x) == x);
  }
}

TEST_CASE("overflow and underflow") {
  CHECK(round_to(DType::F16, std::nextafter(65520, 0)) == 65504);
  CHECK(round_to(DType::F16, 65520) == kInfinity);
  CHECK(round_to(DType::F16, -1e300, Rounding::Truncate) == -65504);
  CHECK(round_to(DType::BF16, 0x1.ffp127) == kInfinity);
  CHECK(round_to(DType::BF16, -kInfinity, Rounding::Truncate) == -kInfinity);
  CHECK(encode(DType::E4M3FN, 1e9) == 0x7E);
  CHECK(encode(DType::E4M3FNUZ, -kInfinity) == 0xFF);
  CHECK(encode(DType::E5M2, 1e9) == 0x7B);
  CHECK(encode(DType::E5M2, kInfinity) == 0x7C);
  CHECK(encode(DType::E4M3FN, -1e-9) == 0x80);
  CHECK(encode(DType::E4M3FNUZ, -1e-9) == 0x00);  // 0x80 is its NaN
}

TEST_CASE("the vector loops agree with single values") {
  std::vector<double> values(1003);
  normal_values(Random(2), 100)(0, values);
  for (const Layout& layout : kLayouts) {
    const Tensor tensor = Tensor::from_values({layout.dtype, {1003}}, values);
    const std::vector<double> stored = tensor.values();
    for (std::size_t i = 0; i < values.size(); ++i)
      REQUIRE(stored[i] == layout.value(encode(layout.dtype, values[i])));
  }
}

}  // namespace
}  // namespace kassay::test
