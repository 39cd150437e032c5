#include "kassay/reference/activation/clamped.h"

#include <algorithm>

#include "kassay/reference/activation/conventions.h"
#include "kassay/reference/activation/halves.h"
#include "kassay/reference/error/rules.h"
#include "kassay/reference/op/yield.h"

namespace kassay::activation {
namespace {

class ClampedOracle {
 public:
  explicit ClampedOracle(const Scene<ClampedTaps>& scene)
      : taps_(scene.taps),
        gate_(scene.problem, taps_.swapped(false) ? Half::Up : Half::Gate),
        up_(scene.problem, taps_.swapped(false) ? Half::Gate : Half::Up),
        size_(scene.problem.dim("m") * scene.problem.dim("n")),
        alpha_(scene.problem.parameters.real("alpha")),
        addend_(scene.problem.parameters.real("addend")),
        clamps_gate_(scene.problem.parameters.word("clamped") == "gate"),
        clamps_nan_(scene.variant.is(kNanClamped)) {
    const Variant& variant = scene.variant;
    const bool is_eager = variant.is(kRoundSteps) || variant.is(kRoundFactors);
    // Eager code clamps in the type of its input.
    const double limit =
        round_to(is_eager ? gate_.dtype() : DType::F32, scene.problem.parameters.real("limit"));
    gate_limits_ = taps_.gate_limits({-kInfinity, limit});
    up_limits_ = taps_.up_limits({-limit, limit});
    const auto point = [&, t = scene.problem.dtype("T")](bool taken) {
      return RoundingPoint(taken ? Rounds::Taken : Rounds::Skipped, t, variant.rounding(t));
    };
    round_step_ = point(variant.is(kRoundSteps));
    round_up_ = point(is_eager);
    round_f_ = point(!variant.is(kRoundOnce));
  }

  [[nodiscard]] Index blocks() const { return ceil_div(size_, kElements); }

  //   g = min(gate, limit)      u = clamp(up, ±limit)      y = g · sigmoid(alpha · g) · (u + addend)
  void expect(Index block, const Sink& sink) const {
    const Index first = block * kElements, count = std::min(kElements, size_ - first);
    Value g = gate_.values(first, count);
    if (clamps_gate_) g = limited(g, gate_limits_);
    const Value s = taps_.activated(round_step_(sigmoid(round_step_(g * alpha_))));
    // -Inf · 0 is NaN as written, and 0 in the limit.
    g = g.replaced([](Index, Interval v) { return v.hi == -kInfinity ? or_nan(exactly(0)) : v; });

    Value u = limited(up_.values(first, count), up_limits_);
    const bool rounds_up = round_up_.rounds() == Rounds::Taken;
    if (addend_ != 0) u = round_up_(add(u, addend_, rounds_up ? Grouping::AsWritten : Grouping::Distributed));

    const Value y = clamps_gate_ ? product(g, s, u, round_f_) : round_f_(limited(g * s, gate_limits_)) * u;
    yield(sink, y, {"y", first});
  }

 private:
  static constexpr Index kElements = 1024;

  [[nodiscard]] Value limited(const Value& x, Limits limits) const {
    Value clamped = clamp(x, limits.lowest, limits.highest);
    if (!clamps_nan_ || x.ordinary()) return clamped;
    // The first of a minimum and a maximum decides.
    const double least = std::isfinite(limits.lowest) ? limits.lowest : limits.highest;
    return clamped.replaced([=](Index, Interval v) {
      if (!std::isnan(v.exact)) return v;
      return or_nan({0, std::fmin(v.lo, least), std::fmax(v.hi, limits.highest)});
    });
  }

  const ClampedTaps& taps_;
  Half gate_, up_;
  Index size_;
  double alpha_, addend_;
  bool clamps_gate_, clamps_nan_;
  Limits gate_limits_{}, up_limits_{};
  RoundingPoint round_step_, round_up_, round_f_;
};

}  // namespace

Oracle make_clamped_oracle(const Scene<ClampedTaps>& scene) { return oracle_of<ClampedOracle>(scene); }

}  // namespace kassay::activation
