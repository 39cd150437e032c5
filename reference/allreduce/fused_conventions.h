// Where a kernel that fuses a norm into an all-reduce may round.
#pragma once

#include <cstdint>

#include "kassay/reference/norm/conventions.h"

namespace kassay::allreduce {

enum class RankSum : std::uint8_t {
  Fp32,     // with the residual, in any order
  Rounded,  // to T, before the residual
  Ring,     // to T at every hop
};

struct FusedPoints {
  RankSum ranks = RankSum::Fp32;
  norm::Points norm;

  bool operator==(const FusedPoints&) const = default;
};

const Conventions<FusedPoints>& fused_conventions(bool quantises);
std::vector<PresetRule> fused_presets(bool quantises);

}  // namespace kassay::allreduce
