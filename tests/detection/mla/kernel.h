// Plain fp32 attention and merge, with the choices that right kernels differ in and one optional bug.
#pragma once

#include <vector>

#include "framework/sums.h"

namespace kassay::detection::mla {

// faults.cpp says what each is.
enum class Bug : std::uint8_t {
  None,
  // Reading the cache
  FirstKeyDropped,
  LastKeyDropped,
  PartialPageDropped,
  TileEdgeDropped,
  SecondPageDropped,
  LastPageFull,
  MaskedByZero,
  PageSizeRounded,
  PagesInOrder,
  PageStrideIgnored,
  PageOffsetWraps,
  CacheAlignedDown,
  ValuesLast,
  RopeIgnored,
  // Rows
  HeadStrideIgnored,
  OddHeadsDropped,
  TokensWrap,
  EqualQueryLengths,
  NoMask,
  MaskTopLeft,
  MaskOneMore,
  MaskOneLess,
  // Softmax
  ScaleOff,
  ScaleFromWidth,
  Exp2WithoutLog2E,
  HalfScores,
  FiniteMaximum,
  NoRescale,
  WeightsTruncated,
  WeightsFp8,
  HalfAccumulator,
  EmptyRowNaN,
  LseBaseIgnored,
  HalfLse,
  LseWithoutSum,
  // Splits
  SplitsOverlap,
  PartitionIgnored,
  NotNormalised,
  EmptySplitLseZero,
  EmptySplitUnwritten,
  // Merging
  SplitsAveraged,
  SplitBaseIgnored,
  LastSplitDropped,
  EmptySplitMultiplied,
  ValidSplitsIgnored,
  NoMaximum,
  InfinityNotEmpty
};

enum class Exp : std::uint8_t { Libm, Fast, Base2, FusedBase2 };

// Attention over some of a row's keys.
struct Partial {
  std::vector<float> out;
  float lse;  // base e
};

struct Kernel {
  Bug bug = Bug::None;
  Sum sum = Sum::Serial;
  Exp exp = Exp::Libm;
  Intrinsics math;
  Round round = Round::Even;
  Index tile = 64;   // Keys for each step of the online softmax.
  Index splits = 1;  // Where the op leaves it to the kernel, as it may the next.
  bool interleaved = false;
  bool round_weights = true;
  bool sum_rounded = false;      // The denominator sums the rounded weights.
  bool normalise_first = false;  // The weights are rounded after the division; one tile must hold all keys.
  bool round_partials = false;
  bool running_merge = false;   // One split at a time, with a running maximum.
  bool merge_by_total = false;  // Weights are exp(lse - total LSE), with no division.

  void operator()(const kassay_call* call) const;

  [[nodiscard]] float exponential(float x) const;
  [[nodiscard]] Partial merge(const std::vector<Partial>& partials, Index width) const;
  // Stores `out` and `lse`.
  void store_row(const kassay_call* call, Index token, Index head, const Partial& row) const;
  void run_attention(const kassay_call* call) const;
  void run_merge(const kassay_call* call) const;
};

inline constexpr float kLog2E = 1.44269504F, kLn2 = 0.693147181F;

}  // namespace kassay::detection::mla
