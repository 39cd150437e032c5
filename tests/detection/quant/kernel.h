// One host kernel for every quantiser, in many right ways and with one flaw at a time.
#pragma once

#include "framework/host.h"

namespace kassay::detection::quant {

struct Method {
  enum class Scaling : std::uint8_t { Division, Reciprocal, QmaxOverMax };

  Scaling scaling = Scaling::Division;
  bool by_log2 = false;  // Powers of two come from an fp32 logarithm, not from the exponent's bits.
  bool flushes = false;
  Nudge nudge = Nudge::None;
  float zero_scale = 0;  // of a group that is zero or tiny
  // Roundings to T.
  bool round_sum = false, round_first = false, round_z = false;
  Round codes = Round::Even;
};

enum class Flaw : std::uint8_t {
  None,
  // The scale.
  RoundedLast,
  InverseStored,
  SignedMax,
  HalfMax,
  MaxCarriedOver,
  FloorRule,
  AlwaysRaised,
  QmaxIgnored,
  BuiltInFloor,
  FloorIgnored,
  ScaleIn16Bits,
  ExponentWraps,
  GlobalInverted,
  FirstGlobalOnly,
  // The codes.
  ZeroDivided,
  TinyDivided,
  NoSaturation,
  NegativeZero,
  RoundedTwice,
  TiesToZero,
  NibblesSwapped,
  ScaleMultiplied,
  // Places.
  PartialGroupSkipped,
  MaxPastTheRow,
  Transposed,
  NoSwizzle,
  PaddingUnwritten,
  PaddingOnes,
  StrideIgnored,
  PairPastTheRow,
  // The first halves.
  HalvesSwapped,
  QuickGelu,
  ExpOverflows,
  DivisorNMinus1,
  EpsOutsideRoot,
  ResidualIgnored,
  OffsetIgnored,
};

Run kernel(const Method& method, Flaw flaw = Flaw::None);

}  // namespace kassay::detection::quant
