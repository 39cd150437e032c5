#include "kassay/reference/norm/layernorm.h"

#include "kassay/reference/error/moments/centred.h"
#include "kassay/reference/norm/runs.h"

namespace kassay::norm {

//   d = x - mean(x)      r = 1 / √(mean(d²) + eps)      y = d · r · weight + bias
Oracle make_layernorm_oracle(const Scene<Taps>& scene, LayerNormPoints points) {
  const Operands in(scene, {.norm = points.norm});
  const RoundingPoint round_product = rounding_to_t(scene, points.product);
  const bool is_one_pass = scene.variant.is(kOnePass);
  return oracle_by_runs(scene.problem, in.width, [=, &scene](Index first, Extent extent) {
    const Value x = Value::read(scene.problem.input("x"), first, extent);
    const Value d = in.taps.sum(centred(x, in.depth), first);
    Value variance = mean_square(in.taps.measured(d, first), in.depth);
    if (is_one_pass) variance = either(variance, mean_square(x, in.depth) - square(mean(x, in.depth)));
    const Value r = rsqrt(in.taps.mean_square(variance, first) + in.eps);
    Value y = product(d, r, in.gain, in.round.norm);
    if (in.bias.size() > 0) y = round_product(y) + in.bias;
    return y;
  });
}

}  // namespace kassay::norm
