#include "kassay/reference/quant/first_halves.h"

#include "kassay/reference/activation/conventions.h"
#include "kassay/reference/op/yield.h"

namespace kassay::quant {
namespace {

// The bits of the gate, which is half 0 of x, or of what it multiplies.
std::vector<std::byte> half_of(const Tensor& x, Index half, Index first, Extent extent) {
  const Index n = extent.columns, width = bytes_of(x.dtype());
  std::vector<std::byte> bits(extent.size() * width);
  for (Index row = 0; row < extent.rows; ++row)
    x.read_bits(2 * (first + row * n) + half * n, n, &bits[row * n * width]);
  return bits;
}

// The same problem as a norm with no codes, so that its formula ends at y.
struct PlainNorm {
  PlainNorm(const Scene<Taps>& fused, norm::Points points)
      : scene(without_codes(fused)), operands(scene, points) {}

  static Scene<norm::Taps> without_codes(const Scene<Taps>& fused) {
    Scene<norm::Taps> plain{fused.problem, fused.variant, {}, fused.taps.norm};
    plain.problem.outputs.erase("q");
    return plain;
  }

  Scene<norm::Taps> scene;
  norm::Operands operands;
};

}  // namespace

FirstHalf plain_values(const Scene<Taps>& scene) {
  return [&problem = scene.problem](Index first, Extent extent, const Sink&) {
    Value x = Value::read(problem.input("x"), first, extent);
    if (!problem.has("global_scale")) return x;
    const Tensor& global = problem.input("global_scale");
    return x * (global.size() == 1 ? Value::read(global, 0, {})
                                   : Value::read(global, first / extent.columns, {extent.rows, 1}));
  };
}

FirstHalf gated_values(const Scene<Taps>& scene, GatePoints points) {
  const Tensor& x = scene.problem.input("x");
  const Variant& variant = scene.variant;
  const auto point = [&](bool taken) {
    const Rounds rounds = variant.is(kStepwise) ? Rounds::Either : taken ? Rounds::Taken : Rounds::Skipped;
    return RoundingPoint(rounds, x.dtype(), variant.rounding(x.dtype()));
  };
  const Activator silu(
      activation::form_of(scene.taps.activation.function(Activation::Silu), x.dtype(), variant), x.dtype());
  return [&x, silu, round_gate = point(points.gate), round_product = point(points.product)](
             Index first, Extent extent, const Sink&) {
    const Value gate = round_gate(silu(half_of(x, 0, first, extent)));
    return round_product(gate * Value::decoded(x.dtype(), half_of(x, 1, first, extent))).reshaped(extent);
  };
}

FirstHalf normalised_values(const Scene<Taps>& scene, norm::Points points) {
  return [&problem = scene.problem, plain = std::make_shared<const PlainNorm>(scene, points)](
             Index first, Extent extent, const Sink& sink) {
    const norm::Operands& in = plain->operands;
    Value s = Value::read(problem.input("x"), first, extent);
    if (problem.has("residual")) {
      s = add(s, Value::read(problem.input("residual"), first, extent), Grouping::AsWritten);
      if (problem.has("residual_out")) yield(sink, s, {"residual_out", first});
    }
    return in.round.y(norm::normalise(in, in.taps.sum(s, first), first, {}).y);
  };
}

}  // namespace kassay::quant
