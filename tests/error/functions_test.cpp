#include "error/trials.h"

namespace kassay::test {
namespace {

// __logf at its stated worst.
float fast_log(float x, int direction) {
  const double exact = std::log(static_cast<double>(x));
  if (x < 0.5F || x > 2) return off_by(exact, 3 * direction);
  return off_by(exact + direction * std::exp2(-21.41), -direction);
}

float logistic(float a, int direction) {
  return flush(fast_divide(1, 1 + fast_exp(-a, -direction), direction));
}

}  // namespace

TEST_CASE("roots and the logarithm hold their fastest forms") {
  Draws draw("roots");
  Trials roots, inverse_roots, logarithms;
  for (int i = 0; i < kTrials; ++i) {
    const float x = i % 2 == 0 ? draw.size(-100, 100) : draw.size(-1, 1);
    const int way = draw.sign();
    const double root = std::sqrt(static_cast<double>(x));
    roots.add(sqrt(Value(x)), x * off_by(1 / root, 2 * way));
    inverse_roots.add(rsqrt(Value(x)), fast_divide(1, off_by(root, -2 * way), way));
    logarithms.add(log(Value(x)), fast_log(x, way));
  }
  roots.need(0.8);
  inverse_roots.need(0.65);
  logarithms.need(0.9);
}

TEST_CASE("exp and the sigmoid hold __expf over their whole range") {
  Draws draw("exp");
  Trials small, large, gates;
  for (int i = 0; i < kTrials; ++i) {
    const auto near = static_cast<float>(draw.normal()),
               far = static_cast<float>(draw.sign() * draw.uniform(20, 88));
    const int way = draw.sign();
    small.add(exp(Value(near)), fast_exp(near, way));
    large.add(exp(Value(far)), fast_exp(far, way));
    for (const float x : {near, far}) gates.add(sigmoid(Value(x)), logistic(x, way));
  }
  small.need(0.85);
  large.need(0.45);
  gates.need(0.7);
}

TEST_CASE("softplus holds each spelling, and only a plain logarithm loses small results") {
  Draws draw("softplus");
  Trials accurate, plain;
  for (int i = 0; i < kTrials; ++i) {
    const auto x = static_cast<float>(draw.uniform(-30, 30));
    const int way = draw.sign();
    const float power = fast_exp(x, way);
    accurate.add(softplus(x, Softplus::Log1p), off_by(std::log1p(static_cast<double>(power)), way));
    if (x >= 15) accurate.add(softplus(x, Softplus::Log1p), x);
    plain.add(softplus(x, Softplus::PlainLog), fast_log(1 + power, way));
  }
  accurate.need(0.45);
  plain.need(0.85);
  CHECK(softplus(-20, Softplus::Log1p)[0].lo > 0.9999 * std::exp(-20));
}

TEST_CASE("a function outside its domain gives NaN, and at its edge no verdict") {
  CHECK(state_of(sqrt(Value(-1))[0]) == State::NaN);
  CHECK(state_of(sqrt(filled({}, around(0, 1)))[0]) == State::Unjudged);
  CHECK(state_of(rsqrt(Value(0x1p-130))[0]) == State::Unjudged);
  CHECK(log(Value(0))[0].hi == -kInfinity);
  CHECK(state_of(exp(Value(100))[0]) == State::Overflows);
  CHECK(exp(Value(-100))[0].lo == 0);
}

TEST_CASE("each activation holds its usual spellings") {
  constexpr float kRoot = 0.7978845608F, kCube = 0.044715F;
  Draws draw("activations");
  Trials silu, quick, gelu, gelu_tanh, fast;
  for (int i = 0; i < kTrials; ++i) {
    const auto x = static_cast<float>(i % 4 == 0 ? draw.uniform(-40, 40) : 2 * draw.normal());
    const int way = draw.sign();
    silu.add(activate({Activation::Silu}, x), x * logistic(x, way));
    silu.add(activate({Activation::Silu}, x), fast_divide(x, 1 + fast_exp(-x, -way), way));
    quick.add(activate({Activation::GeluQuick}, x), x * logistic(1.702F * x, way));
    gelu.add(activate({Activation::Gelu}, x),
             0.5F * x * (1 + off_by(std::erf(static_cast<double>(x * 0.70710678F)), 4 * way)));

    const float a = kRoot * (x + kCube * x * x * x);
    const double tanh = std::tanh(static_cast<double>(a));
    const Value legal = activate({Activation::GeluTanh}, x);
    gelu_tanh.add(legal, 0.5F * x * (1 + off_by(tanh, 2 * way)));
    if (std::fabs(a) < 40) {
      gelu_tanh.add(legal, x * logistic(2 * a, way));
      gelu_tanh.add(legal, 0.5F * x * (1 + (1 - fast_divide(2, 1 + fast_exp(2 * a, way), -way))));
    }
    fast.add(activate({.function = Activation::GeluTanh, .fast_tanh = true}, x),
             0.5F * x * (1 + static_cast<float>(tanh * (1 + way * 0x1p-11))));
  }
  silu.need(0.65);
  quick.need(0.6);
  gelu.need(0.6);
  gelu_tanh.need(0.5);
  fast.need(0.95);
}

TEST_CASE("an activation of an interval holds its minimum") {
  for (const Activation function :
       {Activation::Silu, Activation::Gelu, Activation::GeluTanh, Activation::GeluQuick}) {
    Trials trials;
    const Interval legal = activate({function}, filled({}, {-3, -3, -0.5}))[0];
    for (int i = 0; i <= 500; ++i) trials.add(legal, activate({function}, -3 + i / 200.0)[0].exact);
    trials.need(0.999);
  }
}

TEST_CASE("a stepwise activation holds eager 16-bit code") {
  for (const DType t : {DType::BF16, DType::F16}) {
    const Rounder r(t);
    Draws draw("stepwise");
    Trials silu, gelu;
    for (int i = 0; i < kTrials / 4; ++i) {
      const double x = r(2 * draw.normal());
      silu.add(activate({.function = Activation::Silu, .steps = t}, x), x * r(1 / r(1 + r(std::exp(-x)))));
      const double a = r(0.7978845608 * r(x + r(0.044715 * r(x * x * x))));
      gelu.add(activate({.function = Activation::GeluTanh, .steps = t}, x),
               r(0.5 * x) * r(1 + r(std::tanh(a))));
    }
    silu.need(0.9);
    gelu.need(0.9);
  }
}

}  // namespace kassay::test
