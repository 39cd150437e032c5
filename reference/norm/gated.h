// RMSNorm with a gate, before it as in Mamba-2 or after it as in gated delta networks.
#pragma once

#include "kassay/reference/norm/formula.h"

namespace kassay::norm {

// Where a convention rounds to T.
struct GatedPoints {
  bool gate = false;   // g
  bool inner = false;  // what the first half gives the second: x · g, or the weighted norm
  bool norm = false;   // v · r, before the weight

  bool operator==(const GatedPoints&) const = default;
};

Conventions<GatedPoints> gated_conventions();
Oracle make_gated_oracle(const Scene<Taps>& scene, GatedPoints points);

}  // namespace kassay::norm
