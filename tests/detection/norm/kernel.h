// One plain fp32 implementation of every norm op, with choices that are right and flaws that are not.
#pragma once

#include "framework/host.h"

namespace kassay::detection::norm {

enum class Order : std::uint8_t {
  Lanes,  // `lanes` chains of `vector` elements at a time, then a tree
  Pairwise,
  Tiles,     // a chain for each tile of `lanes` elements, then a chain of the tiles
  Backward,  // one chain
  Double,    // in f64
};

enum class Root : std::uint8_t { Rsqrt, DivideBySqrt, RcpOfSqrt, ScaledByRootN };
enum class Product : std::uint8_t { NormFirst, WeightFirst, FactorsFirst, OffsetByFma };
enum class Scaling : std::uint8_t { Divide, Reciprocal, QmaxOverMax, ByStoredScale };

struct Method {
  Order order = Order::Lanes;
  Index lanes = 256, vector = 8;
  bool fma = false;
  Root root = Root::Rsqrt;
  Product product = Product::NormFirst;
  Scaling scaling = Scaling::Divide;
  bool round_sum = false, round_norm = false, round_y = false;
  Round halves = Round::Even, codes = Round::Even;
  Nudge nudge = Nudge::None;
  bool flushes = false;
  float zero_row_scale = 0;
};

enum class Flaw : std::uint8_t {
  None,
  // the sum
  ResidualIgnored,
  SquaresOfX,
  ResidualOutIsX,
  ResidualReadAfterStore,
  // the mean square
  DivisorNMinus1,
  PaddedDivisor,
  EpsOutsideRoot,
  EpsFixed,
  SquaresInF16,
  MeanIn16Bits,
  OddLaneDropped,
  TailNotSummed,
  SumPastTheRow,
  SumStopsAt16384,
  HeadsIgnored,
  NaNSkipped,
  CheapRsqrt,
  // the weight
  OffsetIgnored,
  WeightReadAsT,
  WeightRoundedToT,
  FirstHeadWeight,
  // the codes
  Qmax128,
  QmaxIgnored,
  FloorIgnored,
  ZeroRowDivided,
  XscaleDivided,
  MaxBeforeXscale,
  SignedMax,
  MaxMissesTail,
  MaxFromLastRow,
  InverseScale,
  FnCodesForFnuz,
  NegativeZeroInFnuz,
  ZRoundedToT,
  YAfterXscale,
  // addresses
  LastVectorSkipped,
  WritesPastTheRow,
  StrideIgnored,
  SharedStride,
  Offset32,
  RowsWrapAt65536,
  InputOverwritten,
  AddsToOutput,
};

Run kernel(const Method& method, Flaw flaw = Flaw::None);

}  // namespace kassay::detection::norm
