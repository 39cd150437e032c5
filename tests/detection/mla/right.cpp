#include "kernel.h"

namespace kassay::detection::mla {
namespace {

constexpr Index kAllKeys = Index{1} << 30;

const Specimens kRight(
    {},
    {{"two passes in fp32, serial sums",
      {"mla_prefill", "mla_merge"},
      Kernel{.tile = kAllKeys, .round_weights = false}},
     {"softmax first, then rounded weights, summed backward",
      {"mla_decode"},
      Kernel{.sum = Sum::Backward, .tile = kAllKeys, .normalise_first = true},
      {.convention = "round-weights"}},
     {"Hopper tensor cores, fused exp2, 5 splits merged by their total",
      {"mla_decode", "mla_merge"},
      Kernel{.sum = Sum::Hopper,
             .exp = Exp::FusedBase2,
             .math = {Nudge::Mixed},
             .splits = 5,
             .merge_by_total = true}},
     {"MFMA, ties away, interleaved tiles of 16",
      {"mla_decode_split"},
      Kernel{.sum = Sum::Mfma, .exp = Exp::Base2, .round = Round::Away, .tile = 16, .interleaved = true},
      {.convention = "round-weights+ties-away"}},
     {"one key at a time, fast exp erring large",
      {"mla_prefill", "mla_merge"},
      Kernel{.sum = Sum::Fused, .exp = Exp::Fast, .math = {Nudge::Larger}, .tile = 1, .running_merge = true}},
     {"the denominator sums rounded weights, exp2 erring small",
      {"mla_decode_split", "mla_merge"},
      Kernel{.sum = Sum::Blocked,
             .exp = Exp::Base2,
             .math = {Nudge::Smaller},
             .tile = 128,
             .sum_rounded = true}},
     {"7 partials in 16 bits, merged one by one",
      {"mla_decode"},
      Kernel{.sum = Sum::Fused,
             .tile = 32,
             .splits = 7,
             .sum_rounded = true,
             .round_partials = true,
             .running_merge = true},
      {.convention = "round-partials"}},
     {"2 interleaved partials in 16 bits, fast exp erring small",
      {"mla_prefill"},
      Kernel{.exp = Exp::Fast,
             .math = {Nudge::Smaller},
             .tile = 16,
             .splits = 2,
             .interleaved = true,
             .round_partials = true}}});

}  // namespace
}  // namespace kassay::detection::mla
