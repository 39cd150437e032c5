#include "kernel.h"

namespace kassay::detection::attention {
namespace {

const Kernel kTwoPasses{.tile = kAllKeys, .round_weights = false, .sink_first = true};
const Kernel kFlash{.sum = Sum::Hopper, .math = {Nudge::Larger}, .tanh = Tanh::Approximate};
const Kernel kSplit{.sum = Sum::Fused,
                    .math = {Nudge::Mixed},
                    .tanh = Tanh::FromExp,
                    .tile = 16,
                    .splits = 3,
                    .round_partials = true,
                    .round_cache = true,
                    .sink_first = true};
const Kernel kScaleLast{.sum = Sum::Hopper, .splits = 2, .round_partials = true, .scale_last = true};
const Kernel kSoftmaxFirst{.sum = Sum::Backward,
                           .math = {Nudge::Smaller},
                           .tanh = Tanh::Approximate,
                           .tile = kAllKeys,
                           .normalise_first = true};

const Declaration kInPlace{.flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS};

const Specimens kRight(
    {}, {{"two passes in fp32, serial sums", {"attention"}, kTwoPasses, {.convention = "round-weights"}},
         {"Hopper tensor cores, tanh.approx erring large, the sink merged last",
          {"attention", "attention_paged"},
          kFlash},
         {"a rounded cache, 3 partials in 16 bits, tanh from exp", {"attention_paged"}, kSplit},
         {"2 partials and their merge in 16 bits, then V's scale", {"attention_paged"}, kScaleLast},
         {"softmax first, rounded weights summed backward, tanh.approx erring small",
          {"attention"},
          kSoftmaxFirst},
         {"weights from the maximum, erring large",
          {"attention_merge"},
          Kernel{.math = {Nudge::Larger}},
          kInPlace},
         {"weights from the total",
          {"attention_merge"},
          Kernel{.math = {Nudge::Mixed}, .merge = Merge::ByTotal},
          kInPlace},
         {"interpolated, as ring attention does",
          {"attention_merge"},
          Kernel{.math = {Nudge::Smaller}, .merge = Merge::Interpolated},
          kInPlace},
         {"codes widened, two passes in fp32",
          {"mla_decode_fp8", "mla_decode_sparse"},
          kTwoPasses,
          {.convention = "round-weights"}},
         {"a rounded cache, 3 partials in 16 bits", {"mla_decode_fp8", "mla_decode_sparse"}, kSplit}});

}  // namespace
}  // namespace kassay::detection::attention
