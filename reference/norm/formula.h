// What every RMSNorm op computes from its sum s: x, x + residual, or a sum over ranks.
#pragma once

#include <optional>

#include "kassay/reference/error/rules.h"
#include "kassay/reference/norm/conventions.h"
#include "kassay/reference/op/known_bug.h"

namespace kassay::norm {

// Each is told the flat index in x at which its rows begin.
struct Taps {
  using At = Tap<Value, Index>;
  At residual_out, sum;  // s as it is stored, and as it is normalised
  At measured, mean_square;
  At y;                    // if it is stored
  At candidates, largest;  // for max|z|
  At scales, codes;
};

// A problem and a variant, in the terms of the rules.
struct Operands {
  Operands(const Scene<Taps>& scene, Points points);

  Index width;
  double eps;
  Value gain, bias, xscale;  // weight + weight_offset, or ones; the others are empty if the op has none
  Depth depth;
  struct {
    RoundingPoint measured, v, norm, y;
    RoundingPoint step;  // any other, under `stepwise`
  } round;
  std::optional<CodeFormat> format;  // if the op quantises
  bool is_noisy;
  const Taps& taps;
};

RoundingPoint rounding_to_t(const Scene<Taps>& scene, bool taken);

struct Results {
  Value measured, v, mean_square;
  Value y, z;
  Quantised quantised;
};

// s has whole rows of `width`, from flat index `first` on.
Results normalise(const Operands& in, const Value& s, Index first, const StoredCodes& stored);

}  // namespace kassay::norm
