#include "kassay/reference/norm/gated.h"

#include "kassay/reference/norm/runs.h"

namespace kassay::norm {
namespace {

std::function<Value(Index, Extent)> gate_of(const Problem& problem) {
  const Tensor& z = problem.input("z");
  if (problem.parameters.word("activation") == "sigmoid")
    return [&z](Index first, Extent extent) { return sigmoid(Value::read(z, first, extent)); };
  return [&z, silu = Activator({Activation::Silu}, z.dtype())](Index first, Extent extent) {
    std::vector<std::byte> bits(extent.size() * bytes_of(z.dtype()));
    z.read_bits(first, extent.size(), bits.data());
    return silu(bits).reshaped(extent);
  };
}

}  // namespace

//   r(v) = 1 / √(mean(v²) + eps)      y = x · g · r(x · g) · weight,  or  y = x · r(x) · weight · g
Oracle make_gated_oracle(const Scene<Taps>& scene, GatedPoints points) {
  const Operands in(scene, {.norm = points.norm});
  const RoundingPoint round_gate = rounding_to_t(scene, points.gate),
                      round_inner = rounding_to_t(scene, points.inner);
  const bool norm_first = scene.problem.parameters.flag("norm_before_gate");
  const auto gate_at = gate_of(scene.problem);
  return oracle_by_runs(scene.problem, in.width, [=, &scene](Index first, Extent extent) {
    const Value x = Value::read(scene.problem.input("x"), first, extent);
    const Value g = round_gate(gate_at(first, extent));
    const Value v = norm_first ? x : round_inner(x * g);
    const Value mean = mean_square(in.taps.measured(v, first), in.depth);
    const Value r = rsqrt(in.taps.mean_square(mean, first) + in.eps);
    Value y = product(v, r, in.gain, in.round.norm);
    if (!norm_first) return y;
    y = round_inner(y) * g;
    // With no rounding between the factors, the gate may come first.
    return points.inner || points.norm ? y : either(y, product(x * g, r, in.gain));
  });
}

}  // namespace kassay::norm
