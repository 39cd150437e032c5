#include "kassay/reference/activation/bugs.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/reference/error/arithmetic.h"
#include "kassay/reference/error/rounding_point.h"

namespace kassay::activation {
namespace {

using Planted = Scene<Taps>;

// Makes each half of a row of x start at another column.
void move_halves(Planted& scene, Index gate_at, Index up_at) {
  const Tensor x = scene.problem.input("x");
  const Index n = scene.problem.dim("n");
  scene.problem.inputs["x"] = Tensor(x.type(), [=](Index first, Index count, std::byte* bits) {
    for (Index at = first; at < first + count;) {
      const Index run = std::min(first + count - at, n - at % n), row = at / (2 * n) * 2 * n;
      x.read_bits(row + (at - row < n ? gate_at : up_at) + at % n, run,
                  bits + (at - first) * bytes_of(x.dtype()));
      at += run;
    }
  });
}

void swap_halves(Planted& scene) {
  TensorMap& inputs = scene.problem.inputs;
  if (!inputs.contains("gate")) return move_halves(scene, scene.problem.dim("n"), 0);
  std::swap(inputs.at("gate"), inputs.at("up"));
}

void align_second_half(Planted& scene) {
  if (!scene.problem.has("x")) return;
  const Index n = scene.problem.dim("n");
  move_halves(scene, 0, n - n % (16 / bytes_of(scene.problem.dtype("T"))));
}

// For codes that come from a finite product.
void spoil_codes(Planted& scene, const std::function<Interval(Interval)>& spoil) {
  scene.taps.codes.change = [spoil](const Value& codes) {
    return codes.replaced([&](Index, Interval code) { return is_ordinary(code) ? spoil(code) : code; });
  };
}

void round_after_scaling(Planted& scene) {
  const DType t = scene.problem.dtype("T");
  scene.taps.codes.change = RoundingPoint(Rounds::Taken, t, scene.variant.rounding(t));
}

void overflow_the_cast(Planted& scene) {
  const Format& q = format_of(scene.problem.dtype("Q"));
  const double limit = q.max + Rounder(scene.problem.dtype("Q")).ulp(q.max) / 2;
  scene.problem.parameters.set("qmax", 2 * q.max);
  spoil_codes(scene, [limit, q](Interval code) {
    if (magnitude(code) < limit) return code;
    if (code.lo <= limit && code.hi >= -limit) return kAnyValue;  // It may overflow or not.
    return q.has_infinity ? exactly(code.exact * kInfinity) : kMustBeNaN;
  });
}

void store_negative_zero(Planted& scene) {
  if (format_of(scene.problem.dtype("Q")).has_negative_zero) return;
  spoil_codes(scene, [to_code = Rounder(scene.problem.dtype("Q"))](Interval code) {
    if (!std::signbit(code.exact) || to_code(code.hi) != 0) return code;
    return to_code(code.lo) == 0 ? kMustBeNaN : or_nan(code);
  });
}

using Clamped = Scene<ClampedTaps>;

std::function<void(Clamped&)> moving(Tap<Limits> ClampedTaps::*tap, Limits (*change)(Limits)) {
  return [=](Clamped& scene) { (scene.taps.*tap).change = change; };
}

Limits no_limits(Limits /*limits*/) { return {-kInfinity, kInfinity}; }

void add_before_clamp(Clamped& scene) {
  scene.taps.up_limits.change = [addend = scene.problem.parameters.real("addend")](Limits limits) {
    return Limits{limits.lowest - addend, limits.highest - addend};
  };
}

void scale_whole_gate(Clamped& scene) {
  scene.taps.activated.change = [alpha = scene.problem.parameters.real("alpha")](const Value& s) {
    return s * alpha;
  };
}

}  // namespace

KnownBug<Taps> other_function(Activation used, const std::string& name, const std::string& declared) {
  return {"uses-" + name, fmt::format("Matches {}, not {}.", name, declared),
          [used](Planted& scene) { scene.taps.function.change = [used](Activation) { return used; }; }};
}

Bugs gating_bugs() {
  return {
      {"halves-swapped", "Matches if the two halves of x are swapped.", swap_halves},
      {"half-aligned-down", "Matches if the second half of x is read from the 16-byte boundary before it.",
       align_second_half}};
}

Bugs scaling_bugs() {
  return {
      {"scale-multiplied", "Matches if the product is multiplied by the scale, not divided.",
       [](Planted& scene) { change_input(scene.problem, "scale", [](Index, double s) { return 1 / s; }); }},
      {"rounds-after-scaling", "Matches if the scaled product is rounded to T, then to Q.",
       round_after_scaling},
      {"no-saturation", "Matches if the cast overflows instead of saturating.", overflow_the_cast},
      {"negative-zero", "Matches if -0 is stored as 0x80, which is NaN in the fnuz formats.",
       store_negative_zero}};
}

std::vector<KnownBug<ClampedTaps>> clamping_bugs() {
  return {{"halves-swapped", "Matches if gate and up are swapped.",
           [](Clamped& scene) { scene.taps.swapped.change = [](bool) { return true; }; }},
          {"gate-clamped-below", "Matches if the gate is clamped from below too.",
           moving(&ClampedTaps::gate_limits,
                  [](Limits l) {
                    return Limits{-l.highest, l.highest};
                  })},
          {"gate-not-clamped", "Matches if the gate is not clamped.",
           moving(&ClampedTaps::gate_limits, no_limits)},
          {"up-not-clamped", "Matches if up is not clamped.", moving(&ClampedTaps::up_limits, no_limits)},
          {"up-not-clamped-below", "Matches if up is clamped only from above.",
           moving(&ClampedTaps::up_limits,
                  [](Limits l) {
                    return Limits{-kInfinity, l.highest};
                  })},
          {"addend-before-clamp", "Matches if the addend is added before up is clamped.", add_before_clamp},
          {"silu-of-scaled-gate", "Matches if f is silu(alpha · g), which is alpha times too large.",
           scale_whole_gate}};
}

}  // namespace kassay::activation
