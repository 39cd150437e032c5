#include "gemm/kernel.h"

namespace kassay::detection::gemm {
namespace {

constexpr const char *kPlain = "gemm", *kScaled = "gemm_scaled", *kGrouped = "gemm_grouped";

Run with(Flaw flaw) { return kernel({}, flaw); }

Fault huge(Fault fault) {
  fault.huge = true;
  return fault;
}

const Specimens kPlainFaults({
    {"0.1% too small", Kind::Param, kPlain, with(Flaw::TenthOfAPercent), "0.999", "k=8192"},
    {"last partial tile of k dropped", Kind::Tail, kPlain, with(Flaw::TailOf32Dropped), "last whole 32",
     "k=48"},
    {"last product of a long row dropped", Kind::Tail, kPlain, with(Flaw::LastProductDropped), "", "k=8192"},
    {"split-K partial sums rounded to T", Kind::Round, kPlain, kernel({.splits = 4}, Flaw::PartialsInT),
     "rounded-partials"},
    {"accumulator in T", Kind::Round, kPlain, with(Flaw::SumInT), "", "k=8192", {"rounded-partials"}},
    {"tf32 for f32", Kind::Round, kPlain, with(Flaw::Tf32), "tf32", "f32/"},
    {"truncating store", Kind::Round, kPlain, with(Flaw::TruncatingStore), "truncate"},
    {"bias ignored", Kind::Param, kPlain, with(Flaw::BiasIgnored), "bias is ignored", "bias"},
    {"one row gets no bias", Kind::Variant, kPlain, with(Flaw::OneRowHasNoBias), "bias is ignored", "k=4200"},
    {"bias added by each split", Kind::Param, kPlain, kernel({.splits = 2}, Flaw::BiasForEachSplit),
     "constant offset", "bias"},
    {"b read as [k, n]", Kind::Stride, kPlain, with(Flaw::BTransposed), "read as [k, n]"},
    {"b takes the stride of a", Kind::Stride, kPlain, with(Flaw::StrideOfBFromA), "when unused memory",
     "stride.b"},
    {"odd last column unwritten", Kind::Tail, kPlain, with(Flaw::LastColumnUnwritten), "never written",
     "n=33"},
    {"memory past k masked by multiplying with 0", Kind::Poison, kPlain, with(Flaw::ReadsPastK),
     "when unused memory", "k=1031"},
    huge({"32-bit offset", Kind::Ovf32, kPlain, with(Flaw::OffsetIn32Bits), "only large offsets",
          "stride.a=1073741832"}),
});

const Specimens kScaledFaults({
    {"0.1% too small, with fast accumulation", Kind::Param, kScaled,
     kernel({.fp8_dot = kHopperFast}, Flaw::TenthOfAPercent), "0.999", "k=4096,b_block_n=1/integers"},
    {"a_scale read by columns", Kind::Stride, kScaled, with(Flaw::AScaleTransposed),
     "a_scale is read column by column", "a_block_k"},
    {"the first token's scale for all", Kind::Variant, kScaled, with(Flaw::FirstTokensScale),
     "first row of a_scale"},
    {"one scale for b means one for a", Kind::Variant, kScaled, with(Flaw::SchemeOfAFromB),
     "first row of a_scale", "m=5,n=24,k=96"},
    {"only 32 blocks of scales are held", Kind::Wave, kScaled, with(Flaw::AtMost32Blocks), "", "k=4224"},
    {"blocks of b_scale begin a row late", Kind::Tail, kScaled, with(Flaw::BScaleBlockLate), "128",
     "b_block_n=128"},
    {"a partial block takes the scale before it", Kind::Tail, kScaled,
     with(Flaw::PartialBlockUsesEarlierScale), "", "k=300"},
    {"scales rounded to 16 bits", Kind::Round, kScaled, with(Flaw::ScalesInT), "dequantise", "bf16-i8"},
    {"dequantised to 16 bits", Kind::Round, kScaled,
     kernel({.dequantises_first = true}, Flaw::DequantisedToT), "dequantise"},
    {"bias scaled too", Kind::Param, kScaled, with(Flaw::BiasScaled), "bias is scaled", "bias"},
    {"bias added before alpha", Kind::Param, kScaled, with(Flaw::BiasTimesAlpha), "alpha multiplies the bias",
     "alpha+bias"},
    {"nibbles of b swapped", Kind::Variant, kScaled, with(Flaw::NibblesSwapped), "half of a byte", "e2m1"},
    {"fnuz codes read as fn", Kind::Fp8Format, kScaled, with(Flaw::FnForFnuz), "fn and fnuz", "e4m3fnuz"},
    {"subnormal codes flushed", Kind::Fp8Format, kScaled, with(Flaw::SubnormalCodesFlushed),
     "subnormal codes", "codes"},
    {"int8 read as unsigned", Kind::Variant, kScaled, with(Flaw::UnsignedCodes), "unsigned", "i8"},
    {"global scale ignored", Kind::Param, kScaled, with(Flaw::AlphaIgnored), "alpha is ignored", "alpha"},
});

const Specimens kGroupedFaults({
    {"empty experts not counted", Kind::Empty, kGrouped, with(Flaw::EmptyExpertsSkipped),
     "no rows are not counted", "5+0+"},
    {"the first expert's scales for all", Kind::Variant, kGrouped, with(Flaw::FirstExpertsScale),
     "first one's b_scale", "b_scale"},
    {"an expert keeps the next one's first row", Kind::Tail, kGrouped, with(Flaw::BoundaryRowEarly),
     "first row of each later expert"},
    {"the last tile runs past the last expert", Kind::Tail, kGrouped, with(Flaw::LastTileOverruns), "guard",
     "spare"},
    {"one tile for each expert", Kind::Variant, kGrouped, with(Flaw::AtMost128Rows), "never written", "129"},
    {"at most 256 experts", Kind::Variant, kGrouped, with(Flaw::AtMost256Experts), "never written", "0x200"},
    {"last partial tile of k dropped", Kind::Tail, kGrouped, with(Flaw::TailOf32Dropped), "last whole 32",
     "k=208"},
});

const Specimens kRights(
    {}, {{"32 lanes and a tree, rounded before the bias",
          {kPlain, kScaled, kGrouped},
          kernel({.rounds_before_bias = true})},
         {"dequantised in fp32, then one chain from the bias",
          {kPlain, kScaled, kGrouped},
          kernel({.dot = chain, .dequantises_first = true, .starts_from_bias = true})},
         {"Hopper's units, with fp8 promoted",
          {kPlain, kScaled, kGrouped},
          kernel({.dot = kHopper, .fp8_dot = hopper_promoted})},
         {"Hopper's fast accumulation", {kScaled}, kernel({.fp8_dot = kHopperFast})},
         {"A100's unit, with split-K in fp32", {kPlain}, kernel({.dot = kAmpere, .splits = 5})},
         {"MI300's unit", {kPlain, kScaled}, kernel({.dot = mi300})}});

}  // namespace
}  // namespace kassay::detection::gemm
