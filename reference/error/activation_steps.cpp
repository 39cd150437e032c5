#include "kassay/reference/error/activation_steps.h"

#include <algorithm>
#include <optional>

#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/formats/codec.h"

namespace kassay {
namespace {

// The spellings below run on either of two kinds of number. Here each step is rounded or not.
struct AnySteps {
  using Number = Interval;
  static Interval given(double x) { return exactly(x); }
  // The fp32 step, and a constant's own rounding to fp32.
  Interval operator()(Interval x) const {
    x = in_fp32(x, 2 * kU);
    return hull(x, rounded(x, round));
  }
  [[nodiscard]] Interval constant(double c) const { return hull(exactly(c), exactly(round(c))); }
  // For an f that only rises or only falls.
  template <class F>
  static Interval apply(F f, Interval x, double relative, double absolute = 0) {
    const double p = f(x.lo), q = f(x.hi);
    return widened({f(x.exact), at_most(p, q), at_least(p, q)}, relative, absolute);
  }
  static double centre(Interval x) { return x.exact; }

  Rounder round;
};

// Here every step is rounded, and the constants are all rounded or all kept.
struct EveryStep {
  using Number = double;
  static double given(double x) { return x; }
  double operator()(double x) const { return round(x); }
  [[nodiscard]] double constant(double c) const { return rounds_constants ? round(c) : c; }
  template <class F>
  static double apply(F f, double x, double /*relative*/, double /*absolute*/ = 0) {
    return f(x);
  }
  static double centre(double x) { return x; }

  Rounder round;
  bool rounds_constants;
};

double reciprocal_of(double x) { return 1 / x; }
double logistic(double a) { return 1 / (1 + std::exp(-a)); }

// Visits each way to form the argument of erf, tanh or the sigmoid.
template <class Steps, class Visit>
void each_argument(const Steps& step, Activation function, double input, Visit visit) {
  // tanh is ±1 long before x³ overflows f16, and stays so after.
  const auto x = step.given(function == Activation::GeluTanh ? std::clamp(input, -30.0, 30.0) : input);
  if (function == Activation::Silu) return visit(x);
  if (function == Activation::GeluQuick) return visit(step(x * step.constant(kQuick)));
  if (function == Activation::Gelu) {
    visit(step(x * step.constant(1 / std::numbers::sqrt2)));
    return visit(step(x * step.apply(reciprocal_of, step.constant(std::numbers::sqrt2), 0)));
  }
  const auto c = step.constant(kRootTwoOverPi), k = step.constant(kCubic), one = step.given(1);
  const auto ck = step.constant(kRootTwoOverPi * kCubic);
  const auto square = step(x * x), cube = step(square * x), kxx = step(step(k * x) * x);
  visit(step(c * step(x + step(k * cube))));
  visit(step(c * step(x + step(k * step(x * x * x)))));
  visit(step(c * step(x + step(kxx * x))));
  visit(step(step(c * x) * step(one + kxx)));
  visit(step(step(c * x) * step(one + step(k * square))));
  visit(step(x * step(c + step(ck * square))));
  visit(step(step(c * x) + step(ck * cube)));
}

// Visits each way to get the gate from the argument.
template <class Steps, class Visit>
void each_gate(const Steps& step, const ActivationForm& form, typename Steps::Number a, Visit visit) {
  const auto one = step.given(1);
  if (form.function == Activation::Gelu || form.function == Activation::GeluTanh) {
    const auto t = form.function == Activation::Gelu
                       ? step.apply([](double v) { return std::erf(v); }, a, kErfError,
                                    form.polynomial_erf ? kPolynomialErfError : 0)
                       : step.apply([](double v) { return std::tanh(v); }, a,
                                    form.fast_tanh ? kFastTanhError : kMathError);
    visit(step(one + step(t)) * 0.5);
    return visit(step(one + t) * 0.5);  // erfc, or a sigmoid of twice the argument
  }
  const double error = exp_error(step.centre(a));
  const auto whole = step(step.apply(logistic, a, error + kU + kMathError));
  // Far below, exp(-a) overflows fp32, and `whole` has the 0 that follows.
  const bool overflows = step.centre(a) < -100;
  const auto power = step(step.apply([](double v) { return std::exp(-v); }, overflows ? one : a, error));
  const auto quotient = overflows ? whole : step.apply(reciprocal_of, step(one + power), kMathError);
  visit(whole);
  visit(quotient);
  visit(step(quotient));
}

// y before its last rounding, in each way. Every x gives as many.
std::vector<double> replay(const ActivationForm& form, double x, double exact) {
  const Rounder round(form.steps, form.step_rounding);
  std::vector<double> ys{exact, x == 0 ? 0 : x * round(exact / x)};
  for (const bool rounds_constants : {false, true}) {
    const EveryStep step{round, rounds_constants};
    each_argument(step, form.function, x,
                  [&](double a) { each_gate(step, form, a, [&](double gate) { ys.push_back(x * gate); }); });
  }
  return ys;
}

}  // namespace

Interval stepwise_gate(const ActivationForm& form, double x) {
  const AnySteps step{Rounder(form.steps, form.step_rounding)};
  std::optional<Interval> argument, gate;
  each_argument(step, form.function, x, [&](Interval a) { argument = hull(argument.value_or(a), a); });
  each_gate(step, form, *argument, [&](Interval g) { gate = hull(gate.value_or(g), g); });
  return *gate;
}

StepNoise::StepNoise(const ActivationForm& form, std::span<const Interval> bounds)
    : sigma_(bounds.size(), kInfinity),
      stored_sigma_(bounds.size()),
      ways_(2 * std::ssize(replay(form, 0, 0))),
      errors_(bounds.size() * ways_) {
  const Rounder round(form.steps, form.step_rounding);
  for (std::size_t code = 0; code < bounds.size(); ++code) {
    const Interval y = bounds[code];
    if (!is_ordinary(y)) continue;
    const std::vector<double> ways = replay(form, decode(form.steps, code), y.exact);
    // No spelling then has more than twice the variance, which is what the noise test allows a model, and one
    // that is not replayed stays within 4σ.
    double worst = 0;
    for (const double way : ways) worst = at_least(worst, std::fabs(way - y.exact));
    const double sigma = sigma_[code] = at_least(worst / std::numbers::sqrt2, radius(y) / 4);
    const double step = round.ulp(y.exact);
    stored_sigma_[code] = std::sqrt(sigma * sigma + step * step / 12);
    const double unit = (y.exact > 0 ? 1 : y.exact < 0 ? -1 : 0) / stored_sigma_[code];
    float* errors = &errors_[code * ways_];
    for (const double way : ways) {
      *errors++ = static_cast<float>((way - y.exact) * unit);
      *errors++ = static_cast<float>((round(way) - y.exact) * unit);
    }
  }
}

Value StepNoise::added_to(const Value& y, std::span<const std::uint16_t> codes) const {
  std::vector<float> totals(ways_);
  const auto count =
      static_cast<double>(count_where(y.size(), [x = y.centres()](Index i) { return x[i] != 0; }));
  double worst = 0;
  for (const std::uint16_t code : codes) {
    const float* errors = &errors_[code * ways_];
    for (Index way = 0; way < ways_; ++way) totals[way] += errors[way];
  }
  for (const float total : totals) worst = at_least(worst, std::fabs(total));
  return y.with_noise([&, mean = worst / at_least(count, 1)](Index i) {
    const std::uint16_t code = codes[i];
    return Noise{sigma_[code] * sigma_[code], 0, mean * stored_sigma_[code]};
  });
}

}  // namespace kassay
