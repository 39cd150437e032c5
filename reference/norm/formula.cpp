#include "kassay/reference/norm/formula.h"

#include "kassay/reference/norm/parameters.h"

namespace kassay::norm {

//   r = 1 / √(mean(v²) + eps)      y = v · r · (weight + weight_offset) + bias
//   z = y · xscale                 yscale = max(max|z| / qmax, scale_floor)      q = z / yscale
Results normalise(const Operands& in, const Value& s, Index first, const StoredCodes& stored) {
  const auto& round = in.round;
  const Taps& tap = in.taps;
  Results out{.measured = round.measured(tap.measured(s, first))};
  out.v = round.v(s);

  out.mean_square = tap.mean_square(mean_square(out.measured, in.depth), first);
  // The steps: the squares, their sum, the mean and adding eps; then the root and its reciprocal.
  const Value r = round.step(rsqrt(round.step(out.mean_square + in.eps, 4)), 2);
  out.y = product(out.v, r, in.gain, round.norm);
  if (in.bias.size() > 0) out.y = round.step(out.y) + in.bias;
  if (!in.format) {
    out.y = tap.y(out.y, first);
    return out;
  }

  out.z = round.y(out.y);
  if (in.xscale.size() > 0) out.z = round.step(out.z * in.xscale);
  const Value largest = tap.largest(max_abs(tap.candidates(out.z, first)), first);
  const auto [yscale, q] = quantise(out.z, largest, *in.format, stored);
  out.quantised = {tap.scales(yscale, first), tap.codes(q, first)};
  return out;
}

RoundingPoint rounding_to_t(const Scene<Taps>& scene, bool taken) {
  const DType t = scene.problem.dtype("T");
  return {taken ? Rounds::Taken : Rounds::Skipped, t, scene.variant.rounding(t)};
}

Operands::Operands(const Scene<Taps>& scene, Points points)
    : width(width_of(scene.problem)),
      eps(scene.problem.parameters.real("eps")),
      depth(scene.variant.is(kLongSum) ? Depth::long_chains(width) : Depth::parallel(width)),
      // Noise is judged by the kernel's own spelling, which takes its outputs.
      is_noisy(scene.variant.is(kStepwise) && scene.problem.dtype("T") != DType::F32 &&
               !scene.outputs.empty()),
      taps(scene.taps) {
  const Problem& problem = scene.problem;
  const Variant& variant = scene.variant;
  const DType t = problem.dtype("T");
  const bool stepwise = variant.is(kStepwise), open = stepwise || variant.is(kMixed);
  const auto point = [&](Rounds rounds) { return RoundingPoint(rounds, t, variant.rounding(t)); };
  const auto convention = [&](bool taken, bool either) {
    return point(either ? Rounds::Either : taken ? Rounds::Taken : Rounds::Skipped);
  };
  const bool adds = problem.has("residual");
  // Under `mixed`, r still comes from the convention's own v.
  round.measured = convention(points.sum, stepwise && adds);
  round.v = convention(points.sum || points.reread, open && adds);
  round.step = point(stepwise ? Rounds::Blind : Rounds::Skipped);
  round.norm = stepwise ? round.step : convention(points.norm, open);
  round.y = convention(points.y, open);

  const auto by_column = [&](const char* name, double offset = 0) {
    if (!problem.has(name)) return Value();
    const Tensor& tensor = problem.input(name);
    Value x = Value::read(tensor, 0, {tensor.size() / width, width});
    if (offset != 0) x = add(x, offset, Grouping::Distributed);
    // Eager code may cast it to T first.
    if (!stepwise || (offset == 0 && tensor.dtype() == t)) return x;
    return point(Rounds::Either)(is_noisy ? x.with_noise() : x);
  };
  gain = by_column("weight",
                   problem.parameters.has("weight_offset") ? problem.parameters.real("weight_offset") : 0);
  if (gain.size() == 0) gain = Value::given(std::vector<double>(width, 1), {1, width});
  bias = by_column("bias");
  xscale = by_column("xscale");
  if (!problem.has("q")) return;
  const DType codes = problem.dtype("Q"), scales = problem.dtype("yscale");
  format = {codes,
            scales,
            variant.rounding(codes),
            variant.rounding(scales),
            problem.parameters.real("qmax"),
            problem.parameters.real("scale_floor"),
            round.step};
}

}  // namespace kassay::norm
