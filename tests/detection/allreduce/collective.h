// The three all-reduce ops in plain fp32 on the host, with a choice of right ways and of faults.
#pragma once

#include <vector>

#include "framework/host.h"

namespace kassay::detection::allreduce {

enum class Order : std::uint8_t { FromRank0, FromOwner, FromLastRank, Ring, Pairwise, InDouble };

enum class Flaw : std::uint8_t {
  None,
  // In the exchange.
  NoEntryBarrier,
  NoExitBarrier,
  StaleCopy,
  NegativeZeroMarker,
  WordMarker,
  InputAsScratch,
  InputStrideIgnored,
  AlignedDown,
  Offset32,
  ThroughF16,
  SentAsFp8,
  SubnormalsDropped,
  // In the sum.
  LastRankLeftOut,
  PowerOfTwoRanks,
  OwnTermFirst,
  Averaged,
  Saturates,
  // In the stores.
  RemainderDropped,
  LastPackWhole,
  SharedStride,
  AddsToOutput,
  RowsPastWorldDropped,
  RowsPast65535Dropped,
  // In the norm.
  ResidualPerRank,
  ResidualOutIsSum,
  NormOfSum,
  BiasIgnored,
  BiasBeforeWeight,
  EpsOutsideRoot,
  DivisorOffByOne,
  WidthFixed,
  WeightTypeAssumed,
  OutputTruncated,
  // In the quantiser.
  XscaleIgnored,
  FloorIgnored,
  Qmax128,
  CodesTruncated,
  ZeroRowDivided,
  OcpCodes,
  ScaleOnOwnerOnly
};

struct Recipe {
  Flaw flaw = Flaw::None;
  Order order = Order::FromRank0;
  bool round_hops = false, flush = false;
  Round round = Round::Even;
  // Rounding points of the fused ops.
  bool round_ranks = false, round_sum = false, round_norm = false, round_y = false;
  int lanes = 64;  // partial sums of the squares
  bool fma = false;
  Intrinsics intrinsics;

  [[nodiscard]] bool has(Flaw other) const { return flaw == other; }
};

Run kernel(const Recipe& recipe);
Declaration declaration(const std::string& convention = "");

// This rank's copy of the sum over ranks, dense and not yet rounded.
std::vector<float> exchange(const kassay_call* call, const Recipe& recipe);
// Stores every output of a fused op for one row.
void normalise_row(const kassay_call* call, const Recipe& recipe, Index row, const float* sum);

}  // namespace kassay::detection::allreduce
