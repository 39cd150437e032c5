// Functions that only rise or only fall, with the errors that vendors state for their fastest forms.
#pragma once

#include <cstdint>

#include "kassay/reference/error/elementwise.h"

namespace kassay {

// Below zero these three give NaN. They are unjudged where x may or may not be below it; rsqrt and log also
// where x may be flushed to it.
Value sqrt(const Value& x);
Value rsqrt(const Value& x);
Value log(const Value& x);

Value exp(const Value& x);
Value sigmoid(const Value& x);

enum class Softplus : std::uint8_t {
  Log1p,     // log1p(exp(x))
  PlainLog,  // that or log(1 + exp(x)), which has no relative accuracy for a very negative x
};
Value softplus(const Value& x, Softplus spelling);

// For the activations: the relative error that exp(-a) hands to 1 + exp(-a), when `a` has been through some
// roundings. `gate` is sigmoid(a).
inline double sigmoid_error(double a, double gate, int argument_roundings) {
  return (exp_error(a) + argument_roundings * kU * std::fabs(a)) * (1 - gate);
}

// For other rules of one operand: `bounds` with the noise of f(x). held(v, f(v)) has f's own error.
template <class F, class Held>
Value with_noise_through(const Value& bounds, const Value& x, F f, Held held) {
  // A sub-Gaussian error passes 8σ less than once in 10^13 times.
  constexpr double kReach = 8;
  return bounds.with_noise([=, before = Ranges(x), noises = Noises(x), centres = bounds.centres()](Index i) {
    const Noise old = noises[i];
    const Interval v = before[i];
    const double y = centres[i], reach = kReach * std::sqrt(old.variance()) + old.drift;
    const auto secant = [&](double to) { return to == v.exact ? 0 : (f(to) - y) / (to - v.exact); };
    const double up = secant(at_most(v.exact + reach, v.hi)), down = secant(at_least(v.exact - reach, v.lo));
    const double slope = std::fabs(up) < std::fabs(down) ? down : up;
    // The mean moves by f''·σ²/2, and the secants differ by f''·reach or by f'' times a shorter radius.
    const double span = at_most(reach, (v.hi - v.lo) / 2);
    const double bend = span > 0 ? std::fabs(up - down) / span * old.variance() / 2 : 0;
    return Noise{slope * slope * old.own, slope * old.shared,
                 std::fabs(slope) * old.drift + bend + radius(held(v.exact, y))};
  });
}

}  // namespace kassay
