// The gated RMSNorm in fp32, with choices that are right and flaws that are not.
#include <array>
#include <numeric>

#include "framework/host.h"

namespace kassay::detection::gated_norm {
namespace {

enum class Flaw : std::uint8_t {
  None,
  OrderIgnored,
  GroupsIgnored,
  FirstGroupWeight,
  SquaresOfX,
  SigmoidForSilu,
  OverflowingSigmoid,
  StrideOfX
};

struct Kernel {
  Flaw flaw = Flaw::None;
  Intrinsics math;
  bool fast = false;    // __expf, a reciprocal, and the gate as the first factor
  bool rounds = false;  // as a chain of separate 16-bit ops does

  [[nodiscard]] float gate(float z, bool is_sigmoid) const {
    const float factor = is_sigmoid || flaw == Flaw::SigmoidForSilu ? 1 : z;
    if (flaw == Flaw::OverflowingSigmoid) return factor * (std::exp(z) / (1 + std::exp(z)));
    return fast ? factor * math.rcp(1 + math.fast_exp(-z)) : factor / (1 + math.exp(-z));
  }

  void operator()(const kassay_call* call) const {
    const Array x(call, "x"), weight(call, "weight"), y(call, "y");
    Array z(call, "z");
    if (flaw == Flaw::StrideOfX) z.strides[0] = std::min(x.strides[0], z.strides[0]);
    const auto group = static_cast<Index>(parameter(call, "group"));
    const Index n = x.shape[1], width = group == 0 || flaw == Flaw::GroupsIgnored ? n : group;
    const bool norm_first = parameter(call, "norm_before_gate") != 0 && flaw != Flaw::OrderIgnored;
    const bool is_sigmoid = word(call, "activation") == "sigmoid";
    const auto step = [&](float value) { return rounds ? round_to(y.dtype, value) : value; };
    std::vector<float> g(width), v(width);
    for (Index run = 0; run < x.shape[0] * n / width; ++run) {
      const Index i = run * width / n, first = run * width % n;
      std::array<float, 64> lanes{};
      for (Index j = 0; j < width; ++j) {
        g[j] = step(gate(z(i, first + j), is_sigmoid));
        v[j] = norm_first ? x(i, first + j) : step(x(i, first + j) * g[j]);
        const float measured = flaw == Flaw::SquaresOfX ? x(i, first + j) : v[j];
        lanes[j % 64] += measured * measured;
      }
      const float mean = std::accumulate(lanes.begin(), lanes.end(), 0.0F) / static_cast<float>(width);
      const float r = math.rsqrt(mean + parameter(call, "eps"));
      for (Index j = 0; j < width; ++j) {
        const float w = weight(flaw == Flaw::FirstGroupWeight ? j : first + j);
        const float result = !norm_first ? step(v[j] * r) * w
                             : fast      ? v[j] * g[j] * w * r
                                         : step(step(v[j] * r) * w) * g[j];
        y.store(y.offset(i, first + j), result);
      }
    }
  }
};

constexpr const char* kOp = "gated_rmsnorm";
const Declaration kRoundsOnce{.convention = "round-once", .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS};

const Specimens kGated(
    {{"the gate always comes first", Kind::Param, kOp, Kernel{Flaw::OrderIgnored}, "norm_before_gate = 0",
      "norm_before_gate=1"},
     {"groups are ignored", Kind::Variant, kOp, Kernel{Flaw::GroupsIgnored}, "not each group", "group="},
     {"each group takes the first one's weight", Kind::Stride, kOp, Kernel{Flaw::FirstGroupWeight},
      "weight of the first", "group="},
     {"r leaves out the gate", Kind::Variant, kOp, Kernel{Flaw::SquaresOfX}, "norm_before_gate = 1"},
     {"the gate is a sigmoid", Kind::Variant, kOp, Kernel{Flaw::SigmoidForSilu}, "activation = sigmoid"},
     {"the sigmoid is exp(z) / (1 + exp(z))", Kind::Range, kOp, Kernel{Flaw::OverflowingSigmoid}, "",
      "gates"},
     {"z takes the row stride of x", Kind::Stride, kOp, Kernel{Flaw::StrideOfX}, "", "stride.z"}},
    {{"a gated norm of library calls", {kOp}, Kernel{.math = {Nudge::Mixed}}, kRoundsOnce},
     {"a gated norm of fast intrinsics, the gate first",
      {kOp},
      Kernel{.math = {Nudge::Larger}, .fast = true},
      kRoundsOnce},
     {"a gated norm of separate 16-bit ops", {kOp}, Kernel{.math = {Nudge::Smaller}, .rounds = true}}});

}  // namespace
}  // namespace kassay::detection::gated_norm
