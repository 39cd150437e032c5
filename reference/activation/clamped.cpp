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
        stored_(scene.outputs.contains("y") ? &scene.outputs.at("y") : nullptr),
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

  void expect(Index block, const Sink& sink) const {
    const Index first = block * kElements, count = std::min(kElements, size_ - first);
    const Value gate = gate_.values(first, count), up = up_.values(first, count);
    Value y = formula(gate, up, up_limits_.highest);
    if (clamps_nan_ && !up.ordinary() && std::isfinite(up_limits_.lowest))
      y = nearer(y, formula(gate, up, up_limits_.lowest), first);
    yield(sink, y, {"y", first});
  }

 private:
  static constexpr Index kElements = 1024;

  //   g = min(gate, limit)      u = clamp(up, ±limit)      y = g · sigmoid(alpha · g) · (u + addend)
  // A clamp that loses NaN gives the limit that it applies first: `lost_up`.
  [[nodiscard]] Value formula(Value g, const Value& up, double lost_up) const {
    if (clamps_gate_) g = limited(g, gate_limits_, gate_limits_.highest);
    const Value s = taps_.activated(round_step_(sigmoid(round_step_(g * alpha_))));
    // -Inf · 0 is NaN as written, and 0 in the limit.
    g = g.replaced([](Index, Interval v) { return v.hi == -kInfinity ? or_nan(exactly(0)) : v; });

    Value u = limited(up, up_limits_, lost_up);
    const bool rounds_up = round_up_.rounds() == Rounds::Taken;
    if (addend_ != 0) u = round_up_(add(u, addend_, rounds_up ? Grouping::AsWritten : Grouping::Distributed));

    if (clamps_gate_) return product(g, s, u, round_f_);
    return round_f_(limited(g * s, gate_limits_, gate_limits_.highest)) * u;
  }

  [[nodiscard]] Value limited(const Value& x, Limits limits, double lost) const {
    Value clamped = clamp(x, limits.lowest, limits.highest);
    if (!clamps_nan_ || x.ordinary()) return clamped;
    return clamped.replaced([=](Index, Interval v) {
      return std::isnan(v.exact) ? or_nan({0, std::fmin(v.lo, lost), std::fmax(v.hi, lost)}) : v;
    });
  }

  // What lies between the two answers is wrong, so each element follows the kernel. A golden file spans both.
  [[nodiscard]] Value nearer(const Value& a, const Value& b, Index first) const {
    if (stored_ == nullptr) return either(a, b);
    const std::vector<double> got = stored_->values(first, a.size());
    return a.replaced([&](Index i, Interval v) {
      return std::fabs(got[i] - b[i].lo) < std::fabs(got[i] - v.lo) ? b[i] : v;
    });
  }

  const ClampedTaps& taps_;
  const Tensor* stored_;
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
