#include "kassay/reference/error/activations.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "kassay/reference/error/activation_steps.h"
#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/error/functions.h"
#include "kassay/reference/formats/codec.h"
#include "kassay/reference/support/elementary.h"

namespace kassay {
namespace {

// Past this every gate is 0 or 1 in f64, and below it no error term overflows.
constexpr double kSaturated = 1000;

double unsaturated(double x) { return at_most(at_least(x, -kSaturated), kSaturated); }

// 1 / (1 + exp(-a)): an addition and a division. It may flush to 0, as it does once exp(-a) overflows.
Interval logistic_gate(double a, int argument_roundings) {
  const double gate = elementary::logistic(a);
  return in_fp32(exactly(gate), sigmoid_error(a, gate, argument_roundings) + kU + kMathError);
}

// (1 + erf(x/√2)) / 2. The sum cancels for negative x, so the error is absolute: erf's own, taken at 1, and
// two roundings of its argument, which erf'(a)·a ≤ 1/2 turns into u. Then the addition.
Interval erf_gate(double x, bool polynomial) {
  const double gate = elementary::normal_distribution(x);
  return around(gate, ((polynomial ? kPolynomialErfError : kErfError) + kU) / 2 + kU * gate);
}

double tanh_argument(double x) { return kRootTwoOverPi * (x + kCubic * x * x * x); }

// (1 + tanh a) / 2 = sigmoid(2a). Kernels use tanhf, sigmoid, or 1 - 2/(1 + exp 2a), whose division and two
// additions err by an absolute amount that also covers the others. The argument takes seven roundings.
Interval tanh_gate(double x) {
  const double a = 2 * tanh_argument(x);
  const double gate = elementary::logistic(a);
  return around(gate, sigmoid_error(a, gate, 7) * gate + kMathError + 2 * kU);
}

// aiter's gelu_fast: the [7/6] Padé approximant of tanh, and ±1 from 3.8 on.
Interval rational_tanh_gate(double x) {
  constexpr double kCutOff = 3.8;
  const auto gate_at = [](double a) {
    const double s = a * a;
    const double ratio =
        a * (135135 + s * (17325 + s * (378 + s))) / (135135 + s * (62370 + s * (3150 + s * 28)));
    return exactly((1 + (std::fabs(a) >= kCutOff ? std::copysign(1, a) : ratio)) / 2);
  };
  const Interval a = widened(exactly(tanh_argument(x)), roundings(7));
  // Each polynomial takes up to ten roundings.
  return widened(hull(hull(gate_at(a.exact), gate_at(a.lo)), gate_at(a.hi)), kU,
                 (roundings(20) + kMathError) / 2);
}

// Gives use(gate), for the function from x to its gate, so that a loop in `use` has no switch.
template <class Use>
auto with_gate(const ActivationForm& form, Use use) {
  if (form.function == Activation::Gelu)
    return use([polynomial = form.polynomial_erf](double x) { return erf_gate(x, polynomial); });
  if (form.function == Activation::GeluTanh) return use([](double x) { return tanh_gate(x); });
  const bool quick = form.function == Activation::GeluQuick;
  return use([slope = quick ? kQuick : 1, steps = quick ? 2 : 0](double x) {
    return logistic_gate(slope * x, steps);
  });
}

Interval fp32_gate(const ActivationForm& form, double x) {
  if (form.rational_tanh && form.function == Activation::GeluTanh) return rational_tanh_gate(x);
  return with_gate(form, [x](auto gate) { return gate(x); });
}

// Not inlined: it cannot vectorise, and each copy in a vector loop would take seconds to compile.
[[gnu::noinline]] Interval evaluate(const ActivationForm& form, double x) {
  if (std::isnan(x)) return kMustBeNaN;
  if (std::isinf(x)) return x > 0 ? exactly(x) : or_nan(exactly(0));  // the limit, or IEEE's -Inf·0

  const double bounded = unsaturated(x);
  Interval gate = fp32_gate(form, bounded);
  // The gate is (1 + t)/2 for a tanh t, and the sum is rounded.
  if (form.fast_tanh) gate = widened(gate, 0, kFastTanhError * std::fabs(gate.exact - 0.5) + kU);
  if (form.stepwise()) gate = hull(gate, stepwise_gate(form, bounded));
  // Kernels may halve x first, which rounds or flushes a tiny one.
  const Rounder round(form.steps, form.step_rounding);
  const Interval y = in_fp32(hull(exactly(x), flushed(exactly(round(x / 2))) * 2) * gate);
  // Or they halve last, which rounds a tiny result twice.
  const bool tiny = form.stepwise() && magnitude(y) < 2 * format_of(form.steps).min_normal;
  return tiny ? hull(y, rounded(y * 2, round) * 0.5) : y;
}

[[gnu::noinline]] double value_at(const ActivationForm& form, double x) {
  return std::fabs(x) <= kSaturated ? x * fp32_gate(form, x).exact : evaluate(form, x).exact;
}

// Where each function has its one minimum: the root of Φ(x) + x·Φ'(x).
double lowest_point(Activation function) {
  constexpr double kSilu = -1.278464542761074;
  if (function == Activation::Gelu) return -0.7517915246935645;
  if (function == Activation::GeluTanh) return -0.7524614220710163;
  return function == Activation::Silu ? kSilu : kSilu / kQuick;
}

Interval evaluate(const ActivationForm& form, Interval x) {
  const State state = state_of(x);
  if (state == State::NaN || state == State::AnyValue || state == State::Unjudged) return x;
  x = overflowed(x);
  Interval y = evaluate(form, x.lo);
  if (x.lo < x.hi) {
    const double centre = std::isnan(y.exact) ? kNaN : value_at(form, x.exact);
    y = hull(y, evaluate(form, x.hi));
    if (const double lowest = lowest_point(form.function); x.lo < lowest && lowest < x.hi)
      y = hull(y, evaluate(form, lowest));
    y.exact = centre;
  }
  return std::isnan(x.exact) ? or_nan(y) : y;
}

// An fp32 number whose half is one too, and is not flushed.
bool halves_exactly(Interval x) {
  return every(x.lo == x.exact, x.hi == x.exact, fits_fp32(exactly(x.exact)), std::fabs(x.exact) <= kF32Max,
               some(std::fabs(x.exact) >= 2 * kF32MinNormal, x.exact == 0));
}

// evaluate() for each element. Nearly all stored inputs need only the gate and a product, which vectorise.
Value evaluate_all(const ActivationForm& form, const Value& x) {
  const bool takes_short_cuts = form.stepwise() || form.fast_tanh || form.rational_tanh;
  const Index plain =
      takes_short_cuts ? 0
                       : count_where(x.size(), [all = Ranges(x)](Index i) { return halves_exactly(all[i]); });
  if (plain == 0) return Value::of(x.extent(), [&](Index i) { return evaluate(form, x[i]); });
  Value y = with_gate(form, [&](auto gate) {
    const auto rule = [gate](Interval v) { return in_fp32(gate(unsaturated(v.exact)) * v.exact); };
    return apply_rule(x.extent(), rule, Operand<Points>{x});
  });
  if (plain == x.size()) return y;
  return y.replaced([&](Index i, Interval v) { return halves_exactly(x[i]) ? v : evaluate(form, x[i]); });
}

}  // namespace

Value activate(const ActivationForm& form, const Value& x) {
  Value bounds = evaluate_all(form, x);
  if (!x.has_noise()) return bounds;
  return with_noise_through(
      bounds, x, [&](double v) { return value_at(form, v); },
      [&](double v, double) { return evaluate(form, v); });
}

struct Activator::Table {
  Table(const ActivationForm& form, DType type) {
    for (std::uint32_t code = 0; code <= 0xFFFF; ++code) {
      values.push_back(evaluate(form, decode(type, code)));
      if (!is_ordinary(values.back())) first_special = std::min(first_special, code & kMagnitudeBits);
    }
  }

  static constexpr std::uint32_t kMagnitudeBits = 0x7FFF;
  std::vector<Interval> values;
  std::uint32_t first_special = kMagnitudeBits + 1;  // Codes of a smaller magnitude give ordinary values.
  std::optional<StepNoise> noise;
};

Activator::Activator(const ActivationForm& form, DType type, bool with_noise) : form_(form), type_(type) {
  if (bytes_of(type) != 2) return;
  static std::mutex mutex;
  static std::map<std::pair<ActivationForm, DType>, Table> tables;
  const std::scoped_lock lock(mutex);
  Table& table = tables.try_emplace({form, type}, form, type).first->second;
  table_ = &table;
  if (!with_noise || !form.stepwise()) return;
  if (!table.noise) table.noise.emplace(form, table.values);
  noise_ = &*table.noise;
}

Value Activator::operator()(std::span<const std::byte> bits) const {
  if (table_ == nullptr) return activate(form_, Value::decoded(type_, bits));
  const Extent extent{1, std::ssize(bits) / 2};
  const std::span codes(reinterpret_cast<const std::uint16_t*>(bits.data()), extent.size());
  std::uint16_t largest = 0;
  for (const std::uint16_t code : codes)
    largest = std::max<std::uint16_t>(largest, code & Table::kMagnitudeBits);
  Fields bounds(3, extent.size());
  double *centre = bounds[0], *lo = bounds[1], *hi = bounds[2];
  // Compilers make a vector loop of this that is slower than the plain one.
  for (const Interval* values = table_->values.data(); const std::uint16_t code : codes) {
    *centre++ = values[code].exact;
    *lo++ = values[code].lo;
    *hi++ = values[code].hi;
  }
  const Value y(extent, std::move(bounds), largest < table_->first_special);
  return noise_ != nullptr ? noise_->added_to(y, codes) : y;
}

}  // namespace kassay
