#include "norm/kernel.h"

namespace kassay::detection::norm {
namespace {

constexpr const char *kPlain = "rmsnorm", *kAdd = "add_rmsnorm", *kHead = "head_rmsnorm";
constexpr const char *kDynamic = "rmsnorm_dynamicquant", *kAddDynamic = "add_rmsnorm_dynamicquant";
constexpr const char *kSmooth = "rmsnorm_smoothquant", *kAddSmooth = "add_rmsnorm_smoothquant";

Run with(Flaw flaw) { return kernel({}, flaw); }

Fault huge(Fault fault) {
  fault.huge = true;
  return fault;
}

Fault in_place(Fault fault) {
  fault.declaration.flags |= KASSAY_MAY_ALIAS;
  return fault;
}

const Specimens kMeanSquare({
    {"divisor n - 1", Kind::Param, kPlain, with(Flaw::DivisorNMinus1), "divided by n - 1", "n=8191"},
    {"divisor rounded up to whole vectors", Kind::Tail, kAdd, with(Flaw::PaddedDivisor),
     "rounded up to whole 16-byte vectors", "n=33/"},
    {"eps outside the root", Kind::Param, kPlain, with(Flaw::EpsOutsideRoot), "outside the square root",
     "near-eps"},
    {"eps fixed at 1e-5", Kind::Param, kAddDynamic, with(Flaw::EpsFixed), "eps = 1e-05", "near-eps"},
    {"squares summed in fp16", Kind::Range, kPlain, with(Flaw::SquaresInF16), "summed in f16", "outliers"},
    {"mean square kept in 16 bits", Kind::Round, kAdd, with(Flaw::MeanIn16Bits), "kept in 16 bits"},
    {"rsqrt good to 12 bits", Kind::Round, kHead, with(Flaw::CheapRsqrt), "", "f32"},
    {"halving tree drops the odd lane", Kind::Wave, kHead, kernel({.vector = 1}, Flaw::OddLaneDropped),
     "drops the odd lane", "head_dim=96"},
    {"tail left out of the sum", Kind::Tail, kDynamic, with(Flaw::TailNotSummed),
     "after the last whole 16 bytes", "n=9/"},
    {"memory past the row masked by multiplying with 0", Kind::Poison, kPlain, with(Flaw::SumPastTheRow),
     "when unused memory", "n=33/"},
    {"sum stops at 16,384 columns", Kind::Variant, kAdd, with(Flaw::SumStopsAt16384), "", "n=65536"},
    {"whole row normalised, not each head", Kind::Variant, kHead, with(Flaw::HeadsIgnored), "not each head"},
    {"NaN skipped in the sum", Kind::Range, kPlain, with(Flaw::NaNSkipped), "NaN was turned into a number",
     "specials"},
});

const Specimens kSumAndWeight({
    {"x normalised, not the sum", Kind::Param, kAdd, with(Flaw::ResidualIgnored), "x is normalised"},
    {"r from x alone", Kind::Param, kAddDynamic, with(Flaw::SquaresOfX), "r comes from x alone"},
    {"residual_out is x", Kind::Param, kAddSmooth, with(Flaw::ResidualOutIsX), "a copy of x"},
    in_place({"residual read again after it is overwritten", Kind::Variant, kAdd,
              with(Flaw::ResidualReadAfterStore), "the failure needs an output in place", "inplace"}),
    {"weight_offset ignored", Kind::Param, kPlain, with(Flaw::OffsetIgnored), "weight_offset = 0",
     "weight_offset"},
    {"f32 weight read as T", Kind::Param, kSmooth, with(Flaw::WeightReadAsT), "weight are read as",
     "dtype.weight"},
    {"f32 weight rounded to T", Kind::Round, kPlain, with(Flaw::WeightRoundedToT),
     "weight is first rounded to", "dtype.weight"},
    {"every head takes the first weight", Kind::Stride, kHead, with(Flaw::FirstHeadWeight),
     "weight of the first"},
    {"bf16 store truncates", Kind::Round, kAdd, kernel({.halves = Round::Truncate}), "--allow truncate"},
});

const Specimens kCodes({
    {"int8 truncated", Kind::Round, kAddSmooth, kernel({.codes = Round::Truncate}), "--allow truncate"},
    {"128 for 127", Kind::Param, kDynamic, with(Flaw::Qmax128), "/ 128"},
    {"qmax 240 where 224 is asked for",
     Kind::Fp8Format,
     kDynamic,
     with(Flaw::QmaxIgnored),
     "qmax = 240",
     "qmax=224",
     {"qmax = 448", "qmax = 127"}},
    {"scale_floor ignored", Kind::Param, kAddDynamic, with(Flaw::FloorIgnored), "scale_floor = 0",
     "scale_floor"},
    {"zero row gives NaN", Kind::Zero, kAddDynamic, with(Flaw::ZeroRowDivided), "Matches if an all-zero row",
     "zeros"},
    {"xscale divided", Kind::Param, kSmooth, with(Flaw::XscaleDivided), "divided by xscale"},
    {"maximum taken before xscale", Kind::Param, kAddSmooth, with(Flaw::MaxBeforeXscale), "before xscale"},
    {"maximum without the absolute value", Kind::Range, kDynamic, with(Flaw::SignedMax), "not max|z|"},
    {"maximum misses the tail", Kind::Tail, kSmooth, with(Flaw::MaxMissesTail), "left out of max|z|",
     "dominant"},
    {"maximum carried over from the last row", Kind::Race, kAddSmooth, with(Flaw::MaxFromLastRow),
     "not reset from one row to the next"},
    {"reciprocal of the scale stored", Kind::Variant, kSmooth, with(Flaw::InverseScale),
     "reciprocal of the scale"},
    {"fn codes for fnuz", Kind::Fp8Format, kAddSmooth, with(Flaw::FnCodesForFnuz), "are e4m3fn, not e4m3fnuz",
     "fnuz"},
    {"0x80 from a negative underflow in fnuz", Kind::Fp8Format, kDynamic, with(Flaw::NegativeZeroInFnuz),
     "only where the right result is from -", "fnuz"},
    {"z rounded to T after xscale", Kind::Round, kSmooth, with(Flaw::ZRoundedToT), "--allow stepwise"},
    {"side output taken after xscale", Kind::Variant, kAddSmooth, with(Flaw::YAfterXscale),
     "y_after_xscale = 1", "with=y"},
});

const Specimens kAddresses({
    {"last vector skipped", Kind::Tail, kHead, with(Flaw::LastVectorSkipped), "Never written", "head_dim=33"},
    {"one element written past the row", Kind::Tail, kPlain, with(Flaw::WritesPastTheRow), "past the end",
     "n=33/"},
    {"row stride of x ignored", Kind::Stride, kDynamic, with(Flaw::StrideIgnored),
     "the failure needs strides", "stride.x"},
    {"residual read with the stride of x", Kind::Stride, kAdd, with(Flaw::SharedStride),
     "the failure needs strides", "stride.residual"},
    huge({"offset into x in 32 bits", Kind::Ovf32, kPlain, with(Flaw::Offset32), "only large offsets",
          "stride.x=1073741832"}),
    huge({"row count kept in 16 bits", Kind::Grid, kAddDynamic, with(Flaw::RowsWrapAt65536), "Never written",
          "m=65536,"}),
    {"sum written over x", Kind::Variant, kAdd, with(Flaw::InputOverwritten), "input x"},
    {"old output times 0 added", Kind::Poison, kHead, with(Flaw::AddsToOutput), "old outputs"},
});

}  // namespace
}  // namespace kassay::detection::norm
