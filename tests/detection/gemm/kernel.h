// A GEMM on the host, for all three ops, in a chosen style and with one flaw or none.
#pragma once

#include "framework/host.h"
#include "gemm/units.h"

namespace kassay::detection::gemm {

struct Style {
  Dot dot = lanes;
  Dot fp8_dot = nullptr;           // for e4m3fn and e5m2, if they have a unit of their own
  int splits = 1;                  // parts of k, added last to first
  bool dequantises_first = false;  // in fp32, and not each block's sum
  bool starts_from_bias = false;   // It needs dequantises_first.
  bool rounds_before_bias = false;
};

enum class Flaw : std::uint8_t {
  None,
  TenthOfAPercent,
  TailOf32Dropped,
  LastProductDropped,
  PartialsInT,
  SumInT,
  Tf32,
  TruncatingStore,
  BiasIgnored,
  OneRowHasNoBias,
  BiasForEachSplit,
  BiasScaled,
  BiasTimesAlpha,
  BTransposed,
  StrideOfBFromA,
  LastColumnUnwritten,
  ReadsPastK,
  OffsetIn32Bits,
  AScaleTransposed,
  FirstTokensScale,
  SchemeOfAFromB,
  AtMost32Blocks,
  BScaleBlockLate,
  PartialBlockUsesEarlierScale,
  ScalesInT,
  DequantisedToT,
  NibblesSwapped,
  FnForFnuz,
  SubnormalCodesFlushed,
  UnsignedCodes,
  AlphaIgnored,
  EmptyExpertsSkipped,
  FirstExpertsScale,
  BoundaryRowEarly,
  LastTileOverruns,
  AtMost128Rows,
  AtMost256Experts,
};

Run kernel(Style style, Flaw flaw = Flaw::None);

}  // namespace kassay::detection::gemm
