#include "kassay/reference/activation/oracle.h"

#include <algorithm>

#include "kassay/reference/activation/conventions.h"
#include "kassay/reference/error/rules.h"
#include "kassay/reference/op/yield.h"

namespace kassay::activation {
namespace {

constexpr Index kBlock = 1024;

class ActivationOracle {
 public:
  ActivationOracle(Activation function, const Scene<Taps>& scene)
      : taps_(scene.taps),
        x_(scene.problem.input("x")),
        n_(scene.problem.dim("n")),
        size_(scene.problem.dim("m") * n_),
        gated_(x_.size() != size_),
        scaled_(scene.problem.has("scale")),
        // A golden file has no place for a drift, and the rounding to fp8 drowns the noise.
        activate_(form_of(taps_.function(function), x_.dtype(), scene.variant), x_.dtype(),
                  !scene.outputs.empty() && !scaled_) {
    const Variant& variant = scene.variant;
    const auto point = [&](bool taken) {
      const Rounds rounds = variant.is(kStepwise) ? Rounds::Either : taken ? Rounds::Taken : Rounds::Skipped;
      return RoundingPoint(rounds, x_.dtype(), variant.rounding(x_.dtype()));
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
    Value y = activate_(read_half(first, count, 0));
    if (gated_) y = round_gate_(y) * Value::decoded(x_.dtype(), read_half(first, count, 1));
    if (scaled_) y = taps_.codes(saturated(round_product_(y) / scale_, qmax_));
    yield(sink, y,
          {.output = "y", .first = first, .freedom = static_cast<double>(count), .independent = true});
  }

 private:
  // The bits of one half of x, for outputs `first` onwards.
  [[nodiscard]] std::vector<std::byte> read_half(Index first, Index count, Index half) const {
    const Index width = bytes_of(x_.dtype());
    std::vector<std::byte> bits(count * width);
    for (Index at = first; at < first + count;) {
      const Index run = gated_ ? std::min(first + count - at, n_ - at % n_) : count;
      x_.read_bits(gated_ ? at + at / n_ * n_ + half * n_ : at, run, &bits[(at - first) * width]);
      at += run;
    }
    return bits;
  }

  const Taps& taps_;
  const Tensor& x_;
  Index n_, size_;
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
