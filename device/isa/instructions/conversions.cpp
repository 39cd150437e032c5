// Conversions between number formats.
#include "kassay/device/isa/instructions/lanewise.h"

namespace kassay::isa {
namespace {

template <class To, class From>
void convert(const std::string& types) {
  vector("v_cvt" + types, [](From x) -> To {
    if constexpr (std::is_integral_v<To>) return saturate<To>(Real<From>{x});
    if constexpr (!std::is_integral_v<To>) return static_cast<Real<To>>(x);
  });
}

template <class A, class B>
void convert_both_ways(const std::string& a, const std::string& b) {
  convert<A, B>(a + b);
  convert<B, A>(b + a);
}

template <int kByte>
void convert_byte() {
  vector("v_cvt_f32_ubyte" + std::to_string(kByte),
         [](I32 x) { return static_cast<float>(x >> 8 * kByte & 0xFF); });
}

template <class Format>
void convert_8_bits(const std::string& name) {
  vector("v_cvt_f32_" + name, [](U32 x) { return Format::decode(x); });
  vector("v_cvt_pk_f32_" + name,
         [](U32 x) { return bits_of(Format::decode(x)) | U64{bits_of(Format::decode(x >> 8))} << 32; });
  vector("v_cvt_pk_" + name + "_f32",
         [](float a, float b) -> U16 { return Format::encode(a) | Format::encode(b) << 8; },
         {.keeps_other_half = true});
}

U32 half_towards_zero(float x) {
  const U32 nearest = to_half(x);
  return nearest - U32{std::fabs(from_half(nearest)) > std::fabs(x)};
}

}  // namespace

void define_conversions() {
  convert_both_ways<float, I32>("_f32", "_i32");
  convert_both_ways<float, U32>("_f32", "_u32");
  convert_both_ways<double, I32>("_f64", "_i32");
  convert_both_ways<double, U32>("_f64", "_u32");
  convert_both_ways<Half, I16>("_f16", "_i16");
  convert_both_ways<Half, U16>("_f16", "_u16");
  convert_both_ways<float, double>("_f32", "_f64");
  convert<Half, float>("_f16_f32");
  vector("v_cvt_f32_f16", [](Half x) { return std::isnan(x.value) ? quieted(x.value) : x.value; });
  convert_byte<0>();
  convert_byte<1>();
  convert_byte<2>();
  convert_byte<3>();
  convert_8_bits<Fp8>("fp8");
  convert_8_bits<Bf8>("bf8");
  vector("v_cvt_flr_i32_f32", [](float x) { return saturate<I32>(std::floor(x)); });
  vector("v_cvt_rpi_i32_f32", [](float x) { return saturate<I32>(std::floor(x + 0.5F)); });
  vector("v_cvt_off_f32_i4", [](I32 x) { return static_cast<float>(bit_field(x, 0, 4)) / 16; });
  vector("v_cvt_pkrtz_f16_f32",
         [](float a, float b) { return half_towards_zero(a) | half_towards_zero(b) << 16; });
  vector("v_pack_b32_f16", [](Half a, Half b) { return to_half(a) | to_half(b) << 16; });
  vector("v_cvt_pk_u16_u32", [](U32 a, U32 b) { return std::min(a, 0xFFFFU) | std::min(b, 0xFFFFU) << 16; });
  vector("v_cvt_pk_i16_i32", [](I32 a, I32 b) {
    return (std::clamp(a, -0x8000, 0x7FFF) & 0xFFFFU) | static_cast<U32>(std::clamp(b, -0x8000, 0x7FFF))
                                                            << 16;
  });
}

}  // namespace kassay::isa
