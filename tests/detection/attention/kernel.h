// Plain fp32 attention over dense, paged and sparse keys, and the merge of two parts. A kernel has the
// choices that right ones differ in, and one optional bug.
#pragma once

#include "framework/sums.h"

namespace kassay::detection::attention {

// faults.cpp says what each is.
enum class Bug : std::uint8_t {
  None,
  // Finding the keys
  HeadsInterleaved,
  ValuesShareKeyStrides,
  TileEdgeDropped,
  LastPageFull,
  PageZeroSkipped,
  TableRowsPacked,
  TableHas64Entries,
  SlotOffsetWraps,
  GapEndsList,
  GapReadsSlotZero,
  // Masks
  MaskTopLeft,
  MaskOneMore,
  WindowOneMore,
  WindowByTiles,
  WindowNeedsCausal,
  DecodeHasNoWindow,
  // Scores
  ScaleOff,
  OutputOff,
  CapBeforeScale,
  CapClamps,
  CapOverflows,
  HalfScores,
  WeightsFp8,
  OutputSummedInT,
  EmptyRowNaN,
  // Sinks
  SinkScaled,
  SinkInEachSplit,
  SinkOfKvHead,
  SinkNotInLse,
  // fp8
  ScalesSwapped,
  KeysNotScaled,
  ValuesNotScaled,
  OtherFp8,
  SubnormalCodesFlushed,
  // Merging
  PartsAveraged,
  WeightsSwapped,
  BaseIgnored,
  EmptyPartMultiplied,
  NoMaximum,
  PartsShareStrides,
  LseStoredFirst
};

enum class Tanh : std::uint8_t {
  Libm,
  FromExp,      // 1 - 2/(1 + exp 2x)
  Approximate,  // 2^-11 too small, or as large with Nudge::Larger
};

enum class Merge : std::uint8_t { ByMaximum, ByTotal, Interpolated };

inline constexpr Index kAllKeys = Index{1} << 30;

struct Kernel {
  Bug bug = Bug::None;
  Sum sum = Sum::Serial;
  Intrinsics math;
  Tanh tanh = Tanh::Libm;
  Index tile = 64;  // Keys for each step of the online softmax.
  Index splits = 1;
  bool round_weights = true;
  bool normalise_first = false;  // The weights are rounded after the division; one tile must hold all keys.
  bool round_partials = false;
  bool round_cache = false;  // K and V are scaled first, and rounded.
  bool scale_last = false;   // V's scale multiplies the output once that is rounded.
  bool sink_first = false;   // The running maximum starts at the sink. Otherwise the sink is merged in last.
  Merge merge = Merge::ByMaximum;

  void operator()(const kassay_call* call) const;
};

void run_merge(const Kernel& kernel, const kassay_call* call);

inline constexpr float kLog2E = 1.44269504F;

// What a natural logarithm is multiplied by.
inline float lse_factor(const kassay_call* call) { return word(call, "lse_base") == "2" ? kLog2E : 1; }

inline float stored_lse(const kassay_call* call, float lse) {
  return lse == -INFINITY && word(call, "empty_row") == "inf" ? INFINITY : lse;
}

}  // namespace kassay::detection::attention
