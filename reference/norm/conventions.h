// Where a norm kernel may round. The ops that fuse a norm into a collective share these.
#pragma once

#include <vector>

#include "kassay/reference/op/conventions.h"
#include "kassay/reference/op/op.h"

namespace kassay::norm {

// The steps that an op has besides the norm itself.
struct Form {
  bool adds = false, quantises = false, smooths = false;
};

// Where a convention rounds to T.
struct Points {
  bool sum = false;     // x + residual, before it is normalised
  bool norm = false;    // v · r, before the weight
  bool y = false;       // before it is quantised
  bool reread = false;  // the sum as v, but not as what r comes from

  bool operator==(const Points&) const = default;
};

inline const Behaviour kLongSum{"long-sum",
                                "The squares of a row are added in one fp32 chain, however long the row is."};
inline const Behaviour kMixed{"mixed", "Each element may take or skip each of the conventions' roundings."};
inline const Behaviour kStepwise{"stepwise",
                                 "Any step may be rounded to T, as in eager 16-bit code; sums stay in fp32."};
inline constexpr const char* kRereadDoc =
    "The mean square is of the unrounded sum, but the row that it divides is residual_out, read back.";

Conventions<Points> conventions(Form form);
std::vector<PresetRule> presets(Form form);
// For Behaviour::cost: of so many roundings to T on the way to y or to the codes.
std::string cost_of_roundings(int count, bool quantises);

}  // namespace kassay::norm
