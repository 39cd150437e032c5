#include "kassay/reference/activation/oracle.h"

#include <algorithm>

#include "kassay/reference/activation/conventions.h"
#include "kassay/reference/activation/halves.h"
#include "kassay/reference/error/rules.h"
#include "kassay/reference/op/yield.h"

namespace kassay::activation {
namespace {

constexpr Index kBlock = 1024;

class ActivationOracle {
 public:
  ActivationOracle(Activation function, const Scene<Taps>& scene)
      : taps_(scene.taps),
        gate_(scene.problem, Half::Gate),
        up_(scene.problem, Half::Up),
        size_(scene.problem.dim("m") * scene.problem.dim("n")),
        gated_(scene.problem.has("gate") || scene.problem.input("x").size() != size_),
        scaled_(scene.problem.has("scale")),
        // A golden file has no place for a drift, and the rounding to fp8 drowns the noise.
        activate_(form_of(taps_.function(function), gate_.dtype(), scene.variant), gate_.dtype(),
                  !scene.outputs.empty() && !scaled_) {
    const Variant& variant = scene.variant;
    const auto point = [&, t = scene.problem.dtype("T")](bool taken) {
      const Rounds rounds = variant.is(kStepwise) ? Rounds::Either : taken ? Rounds::Taken : Rounds::Skipped;
      return RoundingPoint(rounds, t, variant.rounding(t));
    };
    round_gate_ = point(variant.is(kRoundThenGate));
    if (!scaled_) return;
    round_product_ = point(variant.is(kRoundThenGate) || variant.is(kRoundProduct));
    scale_ = scene.problem.input("scale").at(0);
    qmax_ = scene.problem.parameters.real("qmax");
  }

  [[nodiscard]] Index blocks() const { return ceil_div(size_, kBlock); }

  void expect(Index block, const Sink& sink) const {
    const Index first = block * kBlock, count = std::min(kBlock, size_ - first);
    Value y = activate_(gate_.bits(first, count));
    if (gated_) y = round_gate_(y) * up_.values(first, count);
    if (scaled_) y = taps_.codes(saturated(round_product_(y) / scale_, qmax_));
    yield(sink, y,
          {.output = "y", .first = first, .freedom = static_cast<double>(count), .independent = true});
  }

 private:
  const Taps& taps_;
  Half gate_, up_;
  Index size_;
  bool gated_, scaled_;
  Activator activate_;
  RoundingPoint round_gate_, round_product_;
  Value scale_;
  double qmax_ = 0;
};

}  // namespace

Oracle make_activation_oracle(Activation function, const Scene<Taps>& scene) {
  return oracle_of<ActivationOracle>(function, scene);
}

}  // namespace kassay::activation
