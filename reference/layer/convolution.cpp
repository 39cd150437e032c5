#include "kassay/reference/layer/convolution.h"

#include <algorithm>

#include "kassay/reference/error/activations.h"
#include "kassay/reference/error/arithmetic.h"
#include "kassay/reference/error/layer/short_sum.h"
#include "kassay/reference/layer/conventions.h"
#include "kassay/reference/op/yield.h"

namespace kassay::layer {
namespace {

// The blocks of y come first, and then one for each final state.
class ConvolutionOracle {
 public:
  explicit ConvolutionOracle(const Scene<ConvolutionTaps>& scene)
      : taps_(scene.taps),
        x_(scene.problem.input("x")),
        initial_(scene.problem.has("initial_state") ? &scene.problem.input("initial_state") : nullptr),
        bounds_(scene.problem.input("cu_seqlens").integers()),
        state_(scene.problem),
        channels_(state_.channels),
        tokens_(scene.problem.dim("tokens")),
        block_tokens_(ceil_div(kBlock, channels_)),
        activated_(scene.problem.parameters.word("activation") == "silu"),
        silu_{.fast_tanh = scene.variant.is(kFastTanh)} {
    const Problem& problem = scene.problem;
    const Variant& variant = scene.variant;
    const Index width = problem.dim("W");
    const std::vector<double> weight = problem.input("weight").values();
    std::vector<double> tap(channels_);
    for (Index j = 0; j < width; ++j) {
      for (Index c = 0; c < channels_; ++c) tap[c] = weight[c * width + j];
      weights_.push_back(Value::given(tap, {1, channels_}));
    }
    if (problem.has("bias")) bias_ = Value::read(problem.input("bias"), 0, {1, channels_});
    round_product_ = point_in_t(problem, variant, variant.is(kRoundEachTap) || variant.is(kRoundedProducts));
    before_bias_ = point_in_t(problem, variant, variant.is(kRoundEachTap) || variant.is(kRoundThenBias));
    before_activation_ = point_in_t(problem, variant, !variant.is(kRoundOnce));
  }

  [[nodiscard]] Index blocks() const { return y_blocks() + (state_.slots > 0 ? std::ssize(bounds_) - 1 : 0); }

  void expect(Index block, const Sink& sink) const {
    if (block >= y_blocks()) return expect_state(block - y_blocks(), sink);
    const Index first = block * block_tokens_, end = std::min(first + block_tokens_, tokens_);
    const Index padding = std::clamp(bounds_.back(), first, end);
    if (first < padding) yield(sink, convolve(first, padding), {.output = "y", .first = first * channels_});
    if (padding < end)
      yield(sink, filled({end - padding, channels_}, kAnyValue),
            {.output = "y", .first = padding * channels_});
  }

 private:
  static constexpr Index kBlock = 2048;

  [[nodiscard]] Index y_blocks() const { return ceil_div(tokens_, block_tokens_); }

  // y[t] = act(bias + Σ weight[j]·x[t - W + 1 + j])
  [[nodiscard]] Value convolve(Index first, Index end) const {
    const Extent extent{end - first, channels_};
    std::vector<Value> terms;
    for (Index j = 0, width = std::ssize(weights_); j < width; ++j)
      terms.push_back(round_product_(delayed(first, extent, width - 1 - j) * weights_[j]));
    const bool biased = bias_.size() > 0, apart = before_bias_.rounds() == Rounds::Taken;
    if (biased && !apart) terms.push_back(bias_.broadcast(extent));
    Value y = short_sum(terms);
    if (biased && apart) y = add(before_bias_(y), bias_, Grouping::AsWritten);
    return taps_.y(activated_ ? activate(silu_, before_activation_(y)) : y);
  }

  // For each token from `first` on, the input that its sequence had `delay` tokens earlier.
  [[nodiscard]] Value delayed(Index first, Extent extent, Index delay) const {
    Fields inputs(1, extent.size());
    for (Index row = 0; row < extent.rows; ++row) {
      const Index sequence = sequence_of(bounds_, first + row);
      read(taps_.seen({sequence, first + row - bounds_[sequence] - delay}),
           std::span(inputs[0] + row * channels_, channels_));
    }
    return Value::given(std::move(inputs), extent);
  }

  // The last S inputs, the oldest first.
  void expect_state(Index sequence, const Sink& sink) const {
    const Index length = bounds_[sequence + 1] - bounds_[sequence], size = channels_ * state_.slots;
    std::vector<double> state(size), input(channels_);
    for (Index slot = 0; slot < state_.slots; ++slot) {
      read(taps_.kept({sequence, length - state_.slots + slot}, slot), input);
      for (Index c = 0; c < channels_; ++c) state[state_.offset(c, slot)] = input[c];
    }
    yield(sink, Value::given(state, {1, size}), {.output = "final_state", .first = sequence * size});
  }

  void read(Moment moment, std::span<double> input) const {
    if (moment.offset >= 0) return x_.read((bounds_[moment.sequence] + moment.offset) * channels_, input);
    const Index slot = state_.slots + moment.offset, size = channels_ * state_.slots;
    std::ranges::fill(input, 0);
    if (initial_ == nullptr || slot < 0) return;
    const std::vector<double> state = initial_->values(moment.sequence * size, size);
    for (Index c = 0; c < channels_; ++c) input[c] = state[state_.offset(c, slot)];
  }

  const ConvolutionTaps& taps_;
  const Tensor& x_;
  const Tensor* initial_;
  std::vector<Index> bounds_;
  StateShape state_;
  Index channels_, tokens_, block_tokens_;
  bool activated_;
  ActivationForm silu_;
  std::vector<Value> weights_;  // a row for each tap
  Value bias_;                  // empty if there is none
  RoundingPoint round_product_, before_bias_, before_activation_;
};

}  // namespace

StateShape::StateShape(const Problem& problem)
    : channels(problem.dim("C")),
      transposed(problem.dim("C|S") != channels),
      slots(problem.dim(transposed ? "C|S" : "S|C")) {}

Index sequence_of(const std::vector<Index>& bounds, Index token) {
  return std::ranges::upper_bound(bounds, token) - bounds.begin() - 1;
}

Oracle make_convolution_oracle(const Scene<ConvolutionTaps>& scene) {
  return oracle_of<ConvolutionOracle>(scene);
}

}  // namespace kassay::layer
