// Where a quantiser may round, what it may be allowed, and what libraries do.
#pragma once

#include <vector>

#include "kassay/reference/norm/conventions.h"
#include "kassay/reference/op/conventions.h"
#include "kassay/reference/op/op.h"

namespace kassay::quant {

inline const Behaviour kRoundOnce{"round-once", "fp32 throughout, and one rounding at each store."};
inline const Behaviour kStepwise{"stepwise", "Any step may be rounded to T, as in eager 16-bit code."};
inline const Behaviour kFp4TiesAway{"fp4-ties-away", "A tie between two e2m1 codes goes away from zero."};
inline const Behaviour kFp4TiesToZero{"fp4-ties-to-zero", "A tie between two e2m1 codes goes towards zero."};

// Where a convention of silu(gate) · up rounds to T.
struct GatePoints {
  bool gate = false, product = false;

  bool operator==(const GatePoints&) const = default;
};

Conventions<GatePoints> gate_conventions();
Conventions<norm::Points> norm_conventions();

std::vector<PresetRule> group_presets();
std::vector<PresetRule> gated_presets();
std::vector<PresetRule> static_presets();

}  // namespace kassay::quant
