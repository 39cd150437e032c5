// Vector arithmetic in f16, f32 and f64. The chip's exp, log, rcp, rsq, sqrt, sin and cos are good to about
// 1 ULP and their bits are unpublished, so these are rounded well.
#include <numbers>

#include "kassay/device/isa/instructions/lanewise.h"

namespace kassay::isa {
namespace {

// Rounded to odd, so that rounding again to f16 gives what rounding once would.
float fma_for_half(float a, float b, float c) {
  const double exact = static_cast<double>(a) * b + c;
  const auto nearest = static_cast<float>(exact);
  const U32 cut = bits_of(nearest) - U32{std::fabs(nearest) > std::fabs(exact)};
  return float_of(cut | U32{std::islessgreater(nearest, exact)});
}

template <class T>
T fused(T a, T b, T c) {
  if constexpr (std::is_same_v<T, Half>) return fma_for_half(a, b, c);
  return std::fma(Real<T>{a}, Real<T>{b}, Real<T>{c});
}

template <class R>
R greater(R a, R b) {
  return extreme<true>(a, b);
}

template <class R>
R lesser(R a, R b) {
  return extreme<false>(a, b);
}

float median(float a, float b, float c) {
  const float top = greater(greater(a, b), c);
  if (std::isnan(a) || std::isnan(b) || std::isnan(c)) return lesser(lesser(a, b), c);
  return top == a ? greater(b, c) : top == b ? greater(a, c) : greater(a, b);
}

// Good to 2^-36 before it is rounded. Unlike the C library's, it vectorises.
float power_of_two(float x) {
  const float limited = x > 129 ? 129 : x > -130 ? x : -130, whole = std::nearbyint(limited);
  const double t = (limited - whole) * std::numbers::ln2;
  double series = 1;
#pragma GCC unroll 9
  for (int k = 9; k > 0; --k) series = std::fma(series, t * (1.0 / k), 1.0);
  const auto scale = std::bit_cast<double>(static_cast<U64>(static_cast<I32>(whole) + 1023) << 52);
  return std::isnan(x) ? quieted(x) : static_cast<float>(series * scale);
}

// sin(2πx), with the exact zeros that a product with π would miss.
double sine_of_turns(double x) {
  const double near = std::remainder(x, 1.0);
  const double folded = std::fabs(near) > 0.25 ? std::copysign(0.5, near) - near : near;
  return x == 0 ? x : std::sin(2 * std::numbers::pi * folded) + 0.0;
}

template <class T>
void define_for_floats(const std::string& type) {
  using R = Real<T>;
  static constexpr bool kHalf = std::is_same_v<T, Half>;
  using Exponent = std::conditional_t<kHalf, I16, I32>;
  static constexpr R kBelowOne = kHalf ? 1 - 0x1p-11 : 1 - std::numeric_limits<R>::epsilon() / 2;
  vector("v_add" + type, [](T a, T b) -> T { return a + b; });
  vector("v_mul" + type, [](T a, T b) -> T { return a * b; });
  vector("v_fma" + type, [](T a, T b, T c) { return fused(a, b, c); }, {.keeps_other_half = kHalf});
  vector("v_min" + type, [](T a, T b) -> T { return lesser<R>(a, b); });
  vector("v_max" + type, [](T a, T b) -> T { return greater<R>(a, b); });
  vector("v_floor" + type, [](T a) -> T { return std::floor(R{a}); });
  vector("v_ceil" + type, [](T a) -> T { return std::ceil(R{a}); });
  vector("v_trunc" + type, [](T a) -> T { return std::trunc(R{a}); });
  vector("v_rndne" + type, [](T a) -> T { return std::nearbyint(R{a}); });
  vector("v_fract" + type, [](T a) -> T { return std::min(a - std::floor(R{a}), kBelowOne); });
  vector("v_ldexp" + type, [](T a, Exponent n) -> T { return std::ldexp(R{a}, n); });
  vector("v_frexp_mant" + type, [](T a) -> T {
    int exponent = 0;
    return std::frexp(R{a}, &exponent);
  });
  vector((kHalf ? "v_frexp_exp_i16" : "v_frexp_exp_i32") + type,
         [](T a) -> Exponent { return std::isfinite(R{a}) && a != 0 ? std::ilogb(R{a}) + 1 : 0; });
}

// In f32 these flush subnormals, whatever the mode. No f16 is one as a float.
template <class T>
void define_short(const std::string& type) {
  const Traits late{.keeps_other_half = std::is_same_v<T, Half>};
  vector("v_sub" + type, [](T a, T b) -> T { return a - b; });
  vector("v_subrev" + type, [](T a, T b) -> T { return b - a; });
  vector(
      "v_min3" + type, [](T a, T b, T c) -> T { return lesser<float>(lesser<float>(a, b), c); }, late);
  vector(
      "v_max3" + type, [](T a, T b, T c) -> T { return greater<float>(greater<float>(a, b), c); }, late);
  vector(
      "v_med3" + type, [](T a, T b, T c) -> T { return median(a, b, c); }, late);
  vector("v_exp" + type, [](T a) -> T { return flushed(power_of_two(a)); });
  vector("v_log" + type, [](T a) -> T { return std::log2(flushed(a)); });
  vector("v_rcp" + type, [](T a) -> T { return flushed(1 / flushed(a)); });
  vector("v_sqrt" + type, [](T a) -> T { return std::sqrt(flushed(a)); });
  vector("v_rsq" + type, [](T a) -> T { return static_cast<float>(1 / std::sqrt(double{flushed(a)})); });
  vector("v_sin" + type, [](T a) -> T { return static_cast<float>(sine_of_turns(a)); });
  vector("v_cos" + type,
         [](T a) -> T { return static_cast<float>(sine_of_turns(0.25 - std::remainder(double{a}, 1.0))); });
}

}  // namespace

void define_floating() {
  define_for_floats<Half>("_f16");
  define_for_floats<float>("_f32");
  define_for_floats<double>("_f64");
  define_short<Half>("_f16");
  define_short<float>("_f32");
  define("v_fmac_f32", lanewise_named("v_fma_f32"), {.accumulates = true});
  define("v_fmac_f64", lanewise_named("v_fma_f64"), {.accumulates = true});
  define("v_fmamk_f32", lanewise_named("v_fma_f32"));
  define("v_fmaak_f32", lanewise_named("v_fma_f32"));
  define("v_fma_legacy_f16", lanewise_named("v_fma_f16"));
  define("v_rcp_iflag_f32", lanewise_named("v_rcp_f32"));
  vector("v_mul_legacy_f32", [](float a, float b) { return a == 0 || b == 0 ? 0 : a * b; });
  vector("v_rcp_f64", [](double a) { return 1 / a; });
  vector("v_sqrt_f64", [](double a) { return std::sqrt(a); });
  vector("v_rsq_f64", [](double a) { return 1 / std::sqrt(a); });
  // It flushes subnormals, whatever the mode.
  const auto dot = [](Halves a, Halves b, float c) {
    const auto normal = [](float x) { return std::fabs(x) < 0x1p-14F ? x * 0 : x; };
    return flushed(flushed(c) + normal(a.low()) * normal(b.low()) + normal(a.high()) * normal(b.high()));
  };
  vector("v_dot2_f32_f16", dot);
  vector("v_dot2c_f32_f16", dot, {.accumulates = true});
}

}  // namespace kassay::isa
