#include <algorithm>
#include <cmath>
#include <vector>

#include "framework/host.h"

namespace kassay::detection::convolution {
namespace {

enum class Bug : std::uint8_t {
  None,
  TapsReversed,
  Leaks,
  MasksByProduct,
  TileForgets,
  InitialIgnored,
  FirstStateShared,
  LateBias,
  NoActivation,
  StateReversed,
  StateStale,
  ShortStateZeroed,
  ShortStateUnshifted,
  EmptySkipped,
  SumInT,
  WeightsInT,
  NaiveSigmoid,
  ChannelTailDropped,
  SharedStride
};

// What is rounded to T on the way. Each includes those before it.
enum class Steps : std::uint8_t { None, Sum, SumBeforeBias, Products };

struct Kernel {
  Bug bug = Bug::None;
  Steps steps = Steps::None;
  bool newest_first = false, fused = false;
  Intrinsics math;
  Round round = Round::Even;

  // One channel of one sequence.
  struct Line {
    const Array &x, &initial;
    Index sequence, start, channel;
  };

  [[nodiscard]] float input(const Line& line, Index offset) const {
    if (offset >= 0) return line.x(line.start + offset, line.channel);
    if (!line.initial || bug == Bug::InitialIgnored || offset < -line.initial.shape[2]) return 0;
    return line.initial(bug == Bug::FirstStateShared ? 0 : line.sequence, line.channel,
                        line.initial.shape[2] + offset);
  }

  [[nodiscard]] float seen(const Line& line, Index token, Index delay) const {
    const Index offset = token - delay, flat = line.start + offset;
    if (bug == Bug::TileForgets && offset >= 0 && offset / 64 != token / 64) return 0;
    if (bug == Bug::Leaks && flat >= 0) return line.x(flat, line.channel);
    if (bug == Bug::MasksByProduct && offset < 0 && flat >= 0)
      return 0 * line.x(flat, line.channel) + input(line, offset);
    return input(line, offset);
  }

  [[nodiscard]] float kept(const Line& line, Index length, Index slot, Index slots) const {
    const Index offset = length - slots + slot;
    if (bug == Bug::StateReversed) return input(line, length - 1 - slot);
    if (bug == Bug::ShortStateZeroed && offset < 0) return 0;
    if (bug == Bug::ShortStateUnshifted && offset < 0) return input(line, slot - slots);
    return input(line, bug == Bug::StateStale ? offset - 1 : offset);
  }

  [[nodiscard]] float silu(float v) const {
    if (bug == Bug::NaiveSigmoid) return v * (std::exp(v) / (1 + std::exp(v)));
    return fused ? v * math.rcp(1 + math.fast_exp(-v)) : v / (1 + math.exp(-v));
  }

  [[nodiscard]] float output(const Line& line, Index token, const Array& weight, float bias,
                             bool activated) const {
    const auto step = [&](Steps from, float v) { return steps >= from ? round_to(line.x.dtype, v) : v; };
    const Index width = weight.shape[1];
    float sum = fused ? bias : 0;
    for (Index turn = 0; turn < width; ++turn) {
      const Index j = newest_first ? width - 1 - turn : turn;
      float w = weight(line.channel, bug == Bug::TapsReversed ? width - 1 - j : j);
      if (bug == Bug::WeightsInT) w = round_to(line.x.dtype, w);
      const float x = seen(line, token, width - 1 - j);
      sum = fused ? std::fma(w, x, sum) : sum + step(Steps::Products, w * x);
      if (bug == Bug::SumInT) sum = round_to(line.x.dtype, sum);
    }
    if (bug == Bug::LateBias) return (activated ? silu(sum) : sum) + bias;
    if (!fused) sum = step(Steps::SumBeforeBias, sum) + bias;
    return activated && bug != Bug::NoActivation ? silu(step(Steps::Sum, sum)) : sum;
  }

  void operator()(const kassay_call* call) const {
    Array x(call, "x");
    const Array weight(call, "weight"), bias(call, "bias"), bounds(call, "cu_seqlens"),
        initial(call, "initial_state"), y(call, "y"), state(call, "final_state");
    if (bug == Bug::SharedStride) x.strides[0] = std::min(x.strides[0], y.strides[0]);
    const bool activated = word(call, "activation") == "silu";
    const Index channels = bug == Bug::ChannelTailDropped ? x.shape[1] / 4 * 4 : x.shape[1];
    for (Index sequence = 0; sequence < state.shape[0]; ++sequence) {
      const Index start = bounds.integer(sequence), length = bounds.integer(sequence + 1) - start;
      if (bug == Bug::EmptySkipped && length == 0) continue;
      for (Index c = 0; c < channels; ++c) {
        const Line line{x, initial, sequence, start, c};
        for (Index token = 0; token < length; ++token)
          y.store(y.offset(start + token, c), output(line, token, weight, bias ? bias(c) : 0, activated),
                  round);
        for (Index slot = 0; slot < state.shape[2]; ++slot)
          state.store(state.offset(sequence, c, slot), kept(line, length, slot, state.shape[2]));
      }
    }
  }
};

constexpr const char *kConvolution = "causal_conv1d", *kShort = "len=0+1+2";

Declaration as(const char* convention) {
  return {.convention = convention, .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS};
}

const Specimens kSpecimens(
    {{"the taps are reversed", Kind::Variant, kConvolution, Kernel{Bug::TapsReversed}, "taps are reversed"},
     {"history crosses into the next sequence", Kind::State, kConvolution, Kernel{Bug::Leaks},
      "sequence before"},
     {"the sequence before is masked by a product with 0", Kind::Poison, kConvolution,
      Kernel{Bug::MasksByProduct}, "are NaN", "specials"},
     {"history is lost at each tile of 64 tokens", Kind::State, kConvolution, Kernel{Bug::TileForgets},
      "of every 64", "len=1031"},
     {"the initial state is ignored", Kind::State, kConvolution, Kernel{Bug::InitialIgnored},
      "initial_state is ignored"},
     {"all sequences read the first state", Kind::State, kConvolution, Kernel{Bug::FirstStateShared},
      "of sequence 0"},
     {"the bias follows the activation", Kind::Param, kConvolution, Kernel{Bug::LateBias},
      "after the activation"},
     {"the activation is left out", Kind::Param, kConvolution, Kernel{Bug::NoActivation},
      "activation = none"},
     {"the final state is newest first", Kind::State, kConvolution, Kernel{Bug::StateReversed},
      "newest input"},
     {"the final state lacks the last token", Kind::State, kConvolution, Kernel{Bug::StateStale},
      "token behind"},
     {"a short sequence forgets its initial state", Kind::State, kConvolution, Kernel{Bug::ShortStateZeroed},
      "filled up with zeros", kShort},
     {"a short sequence does not shift its state", Kind::State, kConvolution,
      Kernel{Bug::ShortStateUnshifted}, "oldest inputs", kShort},
     {"an empty sequence gets no final state", Kind::Empty, kConvolution, Kernel{Bug::EmptySkipped},
      "empty sequences", kShort},
     {"the sum is kept in T", Kind::Round, kConvolution, Kernel{Bug::SumInT}},
     {"f32 weights are rounded to T", Kind::Round, kConvolution, Kernel{Bug::WeightsInT}, "", "dtype.weight"},
     {"the sigmoid is exp(x) / (1 + exp(x))", Kind::Range, kConvolution, Kernel{Bug::NaiveSigmoid}, "are NaN",
      "steep"},
     {"channels past a multiple of 4 are dropped", Kind::Tail, kConvolution, Kernel{Bug::ChannelTailDropped},
      "the last 3 channels", "channels=1031"},
     {"x is read with the stride of y", Kind::Stride, kConvolution, Kernel{Bug::SharedStride},
      "needs strides", "stride.x"},
     {"the store truncates", Kind::Round, kConvolution, Kernel{.round = Round::Truncate}, "truncate"}},
    {{"a convolution from the bias on, fused, with __expf",
      {kConvolution},
      Kernel{.fused = true, .math = {Nudge::Larger}},
      as("round-once")},
     {"a convolution from the newest tap on, with the bias last",
      {kConvolution},
      Kernel{.newest_first = true, .math = {Nudge::Smaller}},
      as("round-once")},
     {"F.conv1d and then F.silu", {kConvolution}, Kernel{.steps = Steps::Sum}, as("round-then-activate")},
     {"a convolution, a bias and silu as three kernels",
      {kConvolution},
      Kernel{.steps = Steps::SumBeforeBias, .math = {Nudge::Mixed}},
      as("round-then-bias")},
     {"a convolution as an eager product and sum",
      {kConvolution},
      Kernel{.steps = Steps::Products},
      as("round-each-tap")}});

}  // namespace
}  // namespace kassay::detection::convolution
