// A plain activation kernel whose every step can be swapped.
#pragma once

#include "framework/host.h"

namespace kassay::detection::activation {

using Function = std::function<float(float)>;

inline constexpr float kRootHalf = 0.70710678F, kRootTwoOverPi = 0.79788456F, kCubic = 0.044715F,
                       kQuick = 1.702F;

inline float silu(float x) { return x / (1 + std::exp(-x)); }
inline float gelu(float x) { return 0.5F * x * (1 + std::erf(x * kRootHalf)); }
inline float tanh_argument(float x, float cubic = kCubic) { return kRootTwoOverPi * (x + cubic * x * x * x); }
inline float gelu_tanh(float x) { return 0.5F * x * (1 + std::tanh(tanh_argument(x))); }

// One function for each that the ops have.
struct Functions {
  Function silu = activation::silu, gelu = activation::gelu, gelu_tanh = activation::gelu_tanh;
  Function gelu_quick = [](float x) { return x / (1 + std::exp(-kQuick * x)); };

  [[nodiscard]] const Function& of(std::string_view op) const {
    if (op.find("silu") != std::string_view::npos) return silu;
    if (op == "gelu_quick") return gelu_quick;
    return op == "gelu" || op == "gelu_and_mul" ? gelu : gelu_tanh;
  }
};

struct Operands {
  Array x, y;
  Index m = y.shape[0], n = y.shape[1];
  bool gated = x.shape[1] != n;
  Index gate_at = 0, up_at = n;  // the halves' first columns
  float scale = 1, qmax = INFINITY;
};

struct Kernel {
  Functions functions;
  bool rounds_gate = false, rounds_product = false;
  Round round = Round::Even;
  std::function<void(Operands&)> prepare;
  std::function<float(const Operands&, Index row, Index column)> load = [](const Operands& o, Index i,
                                                                           Index j) { return o.x(i, j); };
  // Only for the op that has a scale.
  std::function<float(const Operands&, float product)> scale = [](const Operands& o, float product) {
    return std::clamp(product / o.scale, -o.qmax, o.qmax);
  };
  std::function<void(const Operands&, Index row, Index column, float)> store;
  std::function<void(const Operands&)> finish;

  void operator()(const kassay_call* call) const {
    Operands o{{call, "x"}, {call, "y"}};
    const Array scales(call, "scale");
    if (scales) {
      o.scale = scales(0);
      o.qmax = parameter(call, "qmax");
    }
    if (prepare) prepare(o);
    const Function& f = functions.of(call->op);
    for (Index i = 0; i < o.m; ++i) {
      for (Index j = 0; j < o.n; ++j) {
        float value = f(load(o, i, o.gate_at + j));
        if (o.gated)
          value = (rounds_gate ? round_to(o.x.dtype, value, round) : value) * load(o, i, o.up_at + j);
        if (scales) value = scale(o, rounds_product ? round_to(o.x.dtype, value, round) : value);
        if (store) {
          store(o, i, j, value);
        } else {
          o.y.store(o.y.offset(i, j), value, round);
        }
      }
    }
    if (finish) finish(o);
  }
};

}  // namespace kassay::detection::activation
