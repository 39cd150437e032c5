#include "quant/kernel.h"

namespace kassay::detection::quant {
namespace {

constexpr const char *kGroup = "quant_group", *kNvfp4 = "quant_nvfp4", *kGated = "silu_and_mul_quant_group";
constexpr const char *kNormalised = "rmsnorm_quant_group", *kStatic = "rmsnorm_staticquant";

Run with(Flaw flaw) { return kernel({.zero_scale = 1}, flaw); }

const Specimens kScales({
    {"scale raised to a power of two after the codes", Kind::Round, kGroup, with(Flaw::RoundedLast),
     "rounded afterwards", "e8m0"},
    {"codes made with the unrounded scale", Kind::Round, kNvfp4, with(Flaw::RoundedLast),
     "rounded afterwards"},
    {"reciprocal of the scale stored", Kind::Variant, kGated, with(Flaw::InverseStored),
     "reciprocal of the scale"},
    {"maximum without the absolute value", Kind::Range, kNormalised, with(Flaw::SignedMax), "not max|z|"},
    {"maximum over half of the lanes", Kind::Wave, kGroup, with(Flaw::HalfMax), "first half of each group"},
    {"maximum of one thread's eight values", Kind::Wave, kNvfp4, with(Flaw::HalfMax),
     "first half of each group"},
    {"maximum not reset between groups", Kind::Race, kGated, with(Flaw::MaxCarriedOver),
     "not reset from one group to the next"},
    {"OCP's floor for every rule", Kind::Param, kGroup, with(Flaw::FloorRule), "scale_rule = floor",
     "round-up/thresholds"},
    {"a power of two raised once more", Kind::Round, kGroup, with(Flaw::AlwaysRaised), "", "ceil"},
    {"240 where 224 is asked for", Kind::Fp8Format, kGated, with(Flaw::QmaxIgnored), "qmax = 240",
     "qmax=224"},
    {"a floor of its own on the maximum",
     Kind::Param,
     kGroup,
     with(Flaw::BuiltInFloor),
     "amax_floor = 1e-10",
     "f32/m=8,n=4224",
     {"amax_floor = ", "scale_floor = "}},
    {"scale_floor ignored", Kind::Param, kNormalised, with(Flaw::FloorIgnored), "scale_floor = 0",
     "scale_floor=0.01/normal"},
    {"scale kept in 16 bits", Kind::Round, kGroup, with(Flaw::ScaleIn16Bits), "--allow stepwise"},
    {"exponent byte wraps below zero", Kind::Range, kGroup, with(Flaw::ExponentWraps), "", "e8m0/m=4,n=2080"},
    {"global scale inverted", Kind::Param, kNvfp4, with(Flaw::GlobalInverted), "global_scale is inverted"},
    {"every row takes the first global scale", Kind::Param, kNvfp4, with(Flaw::FirstGlobalOnly),
     "rows from 1 on", "per_token"},
});

const Specimens kCodes({
    {"zero group gives NaN", Kind::Zero, kGroup, with(Flaw::ZeroDivided), "all-zero group", "zeros"},
    {"tiny group gives NaN", Kind::Range, kGroup, kernel({.flushes = true}, Flaw::TinyDivided),
     "wrong only where x is from", "zeros"},
    {"no saturation under the floor rule", Kind::Fp8Format, kGroup, with(Flaw::NoSaturation),
     "instead of saturating", "e4m3fn-e8m0"},
    {"no saturation", Kind::Fp8Format, kStatic, with(Flaw::NoSaturation), "instead of saturating"},
    {"0x80 from a negative underflow in fnuz", Kind::Fp8Format, kGroup, with(Flaw::NegativeZero),
     "stored as 0x80", "fnuz"},
    {"rounded to T after scaling",
     Kind::Round,
     kStatic,
     with(Flaw::RoundedTwice),
     "then to e4m3fn",
     "",
     {"then to i8"}},
    {"e2m1 ties towards zero", Kind::Round, kGroup, with(Flaw::TiesToZero), "--allow fp4-ties-to-zero",
     "e2m1"},
    {"e2m1 ties away from zero", Kind::Round, kGroup, kernel({.codes = Round::Away}), "--allow fp4-ties-away",
     "e2m1"},
    {"codes truncated", Kind::Round, kGated, kernel({.codes = Round::Truncate}), "--allow truncate"},
    {"nibbles swapped", Kind::Variant, kNvfp4, with(Flaw::NibblesSwapped), "high half of its byte"},
    {"scale multiplied", Kind::Param, kStatic, with(Flaw::ScaleMultiplied), "multiplied by the scale"},
});

const Specimens kPlaces({
    {"partial group skipped", Kind::Tail, kNormalised, with(Flaw::PartialGroupSkipped), "was never written",
     "n=257"},
    {"partial group's maximum runs into the next row", Kind::Tail, kGroup, with(Flaw::MaxPastTheRow), "",
     "n=257"},
    {"row-major scales for column-major", Kind::Stride, kGated, with(Flaw::Transposed), "transposed order",
     "column-major"},
    {"scales not swizzled", Kind::Stride, kNvfp4, with(Flaw::NoSwizzle), "row by row, not in tiles", "128x4"},
    {"padding left unwritten", Kind::Poison, kNvfp4, with(Flaw::PaddingUnwritten), "was never written",
     "128x4"},
    {"padding of ones", Kind::Poison, kNvfp4, with(Flaw::PaddingOnes), "Only the padding", "128x4"},
    {"row stride of packed codes ignored", Kind::Stride, kNvfp4, with(Flaw::StrideIgnored),
     "the gap after q[0, 334]", "pad=3"},
    {"one code written past the row", Kind::Tail, kNvfp4, with(Flaw::PairPastTheRow),
     "just past the end of q"},
});

const Specimens kFirstHalves({
    {"halves swapped", Kind::Variant, kGated, with(Flaw::HalvesSwapped), "halves of x are swapped"},
    {"quick GELU for SiLU", Kind::Variant, kGated, with(Flaw::QuickGelu), "gelu_quick, not silu"},
    {"exp(gate) overflows", Kind::Range, kGated, with(Flaw::ExpOverflows),
     "where the first half of x is from 8", "wide-gates"},
    {"divisor n - 1", Kind::Param, kNormalised, with(Flaw::DivisorNMinus1), "divided by n - 1"},
    {"divisor n - 1", Kind::Param, kStatic, with(Flaw::DivisorNMinus1), "divided by n - 1", "n=37"},
    {"eps outside the root", Kind::Param, kStatic, with(Flaw::EpsOutsideRoot), "outside the square root",
     "near-eps"},
    {"x normalised, not the sum", Kind::Param, kNormalised, with(Flaw::ResidualIgnored), "x is normalised",
     "with="},
    {"weight_offset ignored", Kind::Param, kStatic, with(Flaw::OffsetIgnored), "weight_offset = 0",
     "weight_offset"},
});

Right right(const char* name, const Method& method, const char* convention,
            std::vector<std::string> ops = {kGroup, kNvfp4, kGated, kNormalised, kStatic}) {
  return {name,
          std::move(ops),
          kernel(method),
          {.convention = convention, .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS}};
}

using Scaling = Method::Scaling;

const Specimens kRights(
    {},
    {right("divisions, logarithms that err low, and a scale of 1 for a zero group",
           {.by_log2 = true, .nudge = Nudge::Smaller, .zero_scale = 1}, "round-once"),
     right("reciprocals that err high, the exponent's bits, subnormals flushed, and a scale of 0 for a zero "
           "group",
           {.scaling = Scaling::Reciprocal, .flushes = true, .nudge = Nudge::Larger}, "round-once"),
     right("a product with qmax / max|z|, and the least normal scale for a zero group",
           {.scaling = Scaling::QmaxOverMax, .by_log2 = true, .nudge = Nudge::Mixed, .zero_scale = 0x1p-126F},
           "round-once", {kGroup, kGated}),
     right("silu and the product in T", {.round_first = true, .round_z = true}, "round-then-gate", {kGated}),
     right("every tensor of the unfused norm in T",
           {.scaling = Scaling::Reciprocal, .round_sum = true, .round_first = true, .round_z = true},
           "round-sum-norm-y", {kNormalised, kStatic})});

}  // namespace
}  // namespace kassay::detection::quant
