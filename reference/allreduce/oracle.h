#pragma once

#include "kassay/reference/error/value.h"
#include "kassay/reference/op/known_bug.h"

namespace kassay::allreduce {

inline const Behaviour kRoundOnce{"round-once",
                                  "fp32 additions in any order, and one rounding at the store."};
inline const Behaviour kRankOrder{"rank-order", "fp32 additions from rank 0 up, matched bit for bit."};
inline const Behaviour kOwnerRotated{
    "owner-rotated", "fp32 additions from the rank that owns the 16-byte pack, matched bit for bit."};
inline const Behaviour kRing{.name = "ring",
                             .doc = "Additions in any order, each rounded to T.",
                             .cost = "adds in 16 bits: with 8 ranks, about twice the error of fp32 sums"};

struct Taps {
  Tap<Value> y;
};

// y = the sum of x over ranks.
Oracle make_sum_oracle(const Scene<Taps>& scene);

}  // namespace kassay::allreduce
