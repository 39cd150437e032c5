// The three steps that turn a reciprocal into IEEE division: scale, a last FMA, and the special cases.
//
// The manual's formulas cannot be followed to the letter: they scale a huge denominator up, and undo 2^64
// with 2^32. These give the correctly rounded quotient in the sequence that compilers emit.
#include "kassay/device/isa/instructions/lanewise.h"

namespace kassay::isa {
namespace {

template <class R>
struct Format {
  using Limits = std::numeric_limits<R>;
  static constexpr bool kSingle = std::is_same_v<R, float>;
  using Wide = std::conditional_t<kSingle, double, long double>;
  static constexpr R kScale = kSingle ? 0x1p64 : 0x1p128;
  static constexpr int kLargeGap = kSingle ? 96 : 768, kTinyExponent = kSingle ? 23 : 53;
  static constexpr int kVanishingGap = kSingle ? -150 : -1075;

  // As it is stored.
  static int exponent(R x) { return static_cast<int>(bits_of(std::fabs(x)) >> (Limits::digits - 1)); }
};

// `x` is the numerator or the denominator. The flag says that the quotient comes out scaled.
template <class R>
Flagged<R> scale(R x, R denominator, R numerator) {
  using F = Format<R>;
  constexpr R kLeast = F::Limits::min();
  if (numerator == 0 || denominator == 0) return {F::Limits::quiet_NaN(), false};
  if (F::exponent(numerator) - F::exponent(denominator) >= F::kLargeGap)
    return {x == denominator ? x * F::kScale : x, true};
  if (std::fabs(denominator) < kLeast) return {x * F::kScale, false};
  const bool tiny_quotient = std::fabs(numerator) < typename F::Wide{kLeast} * std::fabs(denominator);
  if (std::fabs(denominator) > 1 / kLeast)
    return {!tiny_quotient || x == denominator ? x / F::kScale : x, tiny_quotient};
  if (tiny_quotient) return {x == numerator ? x * F::kScale : x, true};
  return {F::exponent(numerator) <= F::kTinyExponent ? x * F::kScale : x, false};
}

template <class R>
R last_step(R a, R b, R quotient, Flag scaled) {
  using F = Format<R>;
  if (!scaled) return std::fma(a, b, quotient);
  if (std::fabs(quotient) >= 2) return std::fma(a, b, quotient) * F::kScale;
  // A subnormal result must be rounded only once.
  return static_cast<R>((typename F::Wide{a} * b + quotient) / F::kScale);
}

template <class R>
R fix_up(R quotient, R denominator, R numerator, bool was_scaled = true) {
  using F = Format<R>;
  if (std::isnan(numerator)) return quieted(numerator);
  if (std::isnan(denominator)) return quieted(denominator);
  if ((denominator == 0 && numerator == 0) || (std::isinf(denominator) && std::isinf(numerator)))
    return -F::Limits::quiet_NaN();
  const bool vanishes = std::isinf(denominator) || numerator == 0 ||
                        F::exponent(numerator) - F::exponent(denominator) < F::kVanishingGap;
  // With finite operands, NaN comes only from an overflow on the way.
  const bool overflows =
      denominator == 0 || std::isinf(numerator) || (was_scaled && !vanishes && std::isnan(quotient));
  const R magnitude = overflows ? F::Limits::infinity() : vanishes ? 0 : std::fabs(quotient);
  return std::signbit(denominator) != std::signbit(numerator) ? -magnitude : magnitude;
}

template <class R>
void define_steps(const std::string& type) {
  vector("v_div_scale" + type,
         [](R x, R denominator, R numerator) { return scale(x, denominator, numerator); });
  // In f32 it takes bits, as no mode flushes its sources.
  using In = std::conditional_t<Format<R>::kSingle, U32, R>;
  vector("v_div_fmas" + type,
         [](In a, In b, In quotient, Flag scaled) {
           return last_step(std::bit_cast<R>(a), std::bit_cast<R>(b), std::bit_cast<R>(quotient), scaled);
         },
         {.last_source = scalar_register(kVcc, 2)});
  vector("v_div_fixup" + type,
         [](R q, R denominator, R numerator) { return fix_up(q, denominator, numerator); });
}

}  // namespace

void define_division() {
  define_steps<float>("_f32");
  define_steps<double>("_f64");
  const auto half = [](Half q, Half denominator, Half numerator) -> Half {
    return fix_up<float>(q, denominator, numerator, false);
  };
  vector("v_div_fixup_f16", half, {.keeps_other_half = true});
  vector("v_div_fixup_legacy_f16", half);
}

}  // namespace kassay::isa
