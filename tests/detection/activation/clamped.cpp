// The clamped SwiGLU: right spellings, and the ways to misplace a clamp.
#include "framework/host.h"

namespace kassay::detection::clamped {
namespace {

struct Element {
  float gate, up, alpha, limit, addend;
  kassay_dtype t;

  [[nodiscard]] float g() const { return gate > limit ? limit : gate; }
  [[nodiscard]] float u() const { return std::clamp(up, -limit, limit); }
  [[nodiscard]] float swish(float x) const { return x / (1 + std::exp(-alpha * x)); }
};

float plainly(const Element& e) { return e.swish(e.g()) * (e.u() + e.addend); }

struct Kernel {
  float (*formula)(const Element&) = plainly;
  bool only_halves = false, swaps = false, drops_tail = false;

  kassay_status operator()(const kassay_call* call) const {
    if (word(call, "clamped") != "gate") return kassay_refuse(call, KASSAY_DECLINED, "it clamps the gate");
    const Array x(call, "x"), y(call, "y");
    const Index n = y.shape[1];
    const bool interleaved = parameter(call, "interleaved") != 0 && !only_halves;
    Element e{0, 0, parameter(call, "alpha"), parameter(call, "limit"), parameter(call, "addend"), y.dtype};
    for (Index i = 0; i < y.shape[0]; ++i) {
      for (Index j = 0; j < (drops_tail ? n - n % 4 : n); ++j) {
        e.gate = x(i, interleaved ? 2 * j : j);
        e.up = x(i, interleaved ? 2 * j + 1 : n + j);
        if (swaps) std::swap(e.gate, e.up);
        y.store(y.offset(i, j), formula(e));
      }
    }
    return KASSAY_OK;
  }
};

// fminf and fmaxf, a folded constant, v_exp and v_rcp, and the addend by FMA.
float fastest(const Element& e) {
  constexpr Intrinsics kMath{Nudge::Mixed};
  const float g = std::fmin(e.gate, e.limit), u = std::fmax(std::fmin(e.up, e.limit), -e.limit);
  const float f = flush(g * kMath.rcp(1 + flush(kMath.exp2(g * (e.alpha * -1.44269504F)))));
  return std::fma(f, u, f * e.addend);
}

float eagerly(const Element& e) {
  const float sigmoid = round_to(e.t, 1 / (1 + std::exp(-round_to(e.t, e.g() * e.alpha))));
  return round_to(e.t, e.u() + e.addend) * round_to(e.t, e.g() * sigmoid);
}

float clamping_activation(const Element& e) {
  const float f = e.swish(e.gate);
  return (f > e.limit ? e.limit : f) * (e.u() + e.addend);
}

float clamping_gate_twice(const Element& e) {
  return e.swish(std::clamp(e.gate, -e.limit, e.limit)) * (e.u() + e.addend);
}

float adding_first(const Element& e) {
  return e.swish(e.g()) * std::clamp(e.up + e.addend, -e.limit, e.limit);
}

float with_own_limit(const Element& e) { return plainly({e.gate, e.up, e.alpha, 7, e.addend}); }
float with_short_alpha(const Element& e) {
  return plainly({e.gate, e.up, e.alpha == 1.702F ? 1.7F : e.alpha, e.limit, e.addend});
}

constexpr const char* kOp = "swiglu_clamped";

const Specimens kClamped(
    {{"the activation is clamped, not the gate", Kind::Variant, kOp, Kernel{clamping_activation},
      "clamped = activation", "limit=10"},
     {"the gate is clamped on both sides", Kind::Range, kOp, Kernel{clamping_gate_twice}, "from below too"},
     {"the addend comes before the clamp", Kind::Param, kOp, Kernel{adding_first},
      "added before up is clamped"},
     {"the limit is always 7", Kind::Param, kOp, Kernel{with_own_limit}, "limit = 7", "limit="},
     {"alpha has two digits", Kind::Param, kOp, Kernel{with_short_alpha}, "alpha = 1.7,"},
     {"x is always read in halves", Kind::Stride, kOp, Kernel{.only_halves = true}, "interleaved = 0"},
     {"up comes first", Kind::Variant, kOp, Kernel{.swaps = true}, "gate and up are swapped"},
     {"the last columns are dropped", Kind::Tail, kOp, Kernel{.drops_tail = true}, "", "n=7/"}},
    {{"a clamped SwiGLU of library calls", {kOp}, Kernel{}, {.convention = "round-once"}},
     {"a clamped SwiGLU of fast instructions, which lose NaN",
      {kOp},
      Kernel{fastest},
      {.convention = "round-once"}},
     {"a clamped SwiGLU in eager 16-bit steps", {kOp}, Kernel{eagerly}, {.convention = "round-steps"}}});

}  // namespace
}  // namespace kassay::detection::clamped
