// The kernels' conversions against values listed from each format's definition.
#include <algorithm>
#include <cmath>
#include <limits>

#include "rig.h"

namespace kassay::device {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

struct Format {
  kassay_dtype dtype;
  int fraction_bits;
  int bias;
  int largest;  // Its code.
  bool has_infinity;
  bool has_negative_zero;

  [[nodiscard]] double magnitude(int code) const {
    const int exponent = code >> fraction_bits;
    const int significand = code % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
  }

  [[nodiscard]] float value(int code, int sign_bit) const {
    const int unsigned_code = code % sign_bit;
    const float sign = code >= sign_bit ? -1 : 1;
    if (code == sign_bit && !has_negative_zero) return kNan;
    if (unsigned_code <= largest) return sign * static_cast<float>(magnitude(unsigned_code));
    return has_infinity && unsigned_code == largest + 1 ? sign * kInf : kNan;
  }
};

bool same(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

template <class To, class From>
std::vector<To> convert(Rig& rig, kassay_dtype dtype, const std::vector<From>& from) {
  const kassay_tensor to = rig.upload(std::vector<To>(from.size()));
  REQUIRE(rig.call("convert", {rig.upload(from), to},
                   {{"dtype", double(dtype)}, {"decode", std::is_same_v<To, float>}}) == "");
  return rig.download<To>(to);
}

template <class Code>
void check_format(Rig& rig, const Format& format) {
  CAPTURE(format.dtype);
  constexpr int kSign = 1 << (8 * sizeof(Code) - 1);
  std::vector<Code> all(2 * kSign);
  for (int code = 0; code < 2 * kSign; ++code) all[code] = code;
  const std::vector<float> decoded = convert<float>(rig, format.dtype, all);
  int wrong = 0;
  for (int code = 0; code < 2 * kSign; ++code) wrong += !same(decoded[code], format.value(code, kSign));
  CHECK(wrong == 0);

  const int overflow = sizeof(Code) == 1 ? format.largest : format.largest + 1;
  std::vector<float> inputs{kNan, -kNan};
  std::vector<float> expected{kNan, kNan};
  const auto expect = [&](float input, int code) {
    code = std::min(code, overflow);
    inputs.insert(inputs.end(), {input, -input});
    expected.push_back(format.value(code, kSign));
    expected.push_back(code == 0 && !format.has_negative_zero ? 0 : -expected.back());
  };
  for (int code = 0; code <= format.largest; ++code) {
    const auto tie = static_cast<float>((format.magnitude(code) + format.magnitude(code + 1)) / 2);
    expect(format.value(code, kSign), code);
    expect(std::nextafter(tie, 0.0F), code);
    expect(tie, code + code % 2);
    expect(std::nextafter(tie, kInf), code + 1);
  }
  expect(std::numeric_limits<float>::denorm_min(), 0);
  expect(std::numeric_limits<float>::max(), overflow);
  expect(kInf, overflow);

  // The probe converts packs of 8 in two ways by turns, so a shift of 8 gives each input to the other way.
  for (int shift = 0; shift < 2; ++shift) {
    const std::vector<Code> codes = convert<Code>(rig, format.dtype, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const float got = format.value(codes[i], kSign);
      if (!same(got, expected[i])) FAIL(inputs[i], " became ", got, " and not ", expected[i]);
    }
    inputs.insert(inputs.begin(), 8, 0.0F);
    expected.insert(expected.begin(), 8, 0.0F);
  }
}

TEST_CASE("floating-point conversions are right on every code and beside every tie") {
  on_each_device([](Rig& rig) {
    check_format<std::uint16_t>(rig, {KASSAY_F16, 10, 15, 0x7BFF, true, true});
    check_format<std::uint16_t>(rig, {KASSAY_BF16, 7, 127, 0x7F7F, true, true});
    check_format<std::uint8_t>(rig, {KASSAY_E4M3FN, 3, 7, 0x7E, false, true});
    check_format<std::uint8_t>(rig, {KASSAY_E4M3FNUZ, 3, 8, 0x7F, false, false});
    check_format<std::uint8_t>(rig, {KASSAY_E5M2, 2, 15, 0x7B, true, true});
    check_format<std::uint8_t>(rig, {KASSAY_E5M2FNUZ, 2, 16, 0x7F, false, false});
  });
}

TEST_CASE("int8 rounds ties to even and saturates") {
  std::vector<float> inputs{kNan, kInf, -kInf, 1e10F};
  std::vector<std::int8_t> expected{0, 127, -128, 127};
  for (int below = -130; below <= 130; ++below) {
    const float tie = below + 0.5F;
    inputs.insert(inputs.end(), {std::nextafter(tie, -kInf), tie, std::nextafter(tie, kInf)});
    for (const int code : {below, below + (below & 1), below + 1})
      expected.push_back(std::clamp(code, -128, 127));
  }
  on_each_device([&](Rig& rig) { CHECK(convert<std::int8_t>(rig, KASSAY_I8, inputs) == expected); });
}

}  // namespace
}  // namespace kassay::device
