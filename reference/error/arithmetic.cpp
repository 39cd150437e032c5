#include "kassay/reference/error/arithmetic.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>

#include "kassay/reference/error/elementwise.h"

namespace kassay {
namespace {

// A chain of four factors has three roundings in any order, and one more if a constant among them was
// folded. Two of its three products may be exact as written, so the third must bear all four. Likewise for a
// chain of terms, relative to their magnitudes, which bound every partial sum.
constexpr double kRegrouped = roundings(4);
// __fdividef (CUDA manual), or v_rcp (AMD ISA manual) and a product.
constexpr double kDivisionError = kMathError + kU;

// A result that fits in fp32 gets no error at all: a fifth of all sums of 16-bit values are ties, and any
// radius would make both of their neighbours legal.
Interval regrouped_sum(Interval a, Interval b, bool may_be_exact) {
  const Interval sum = a + b;
  const double error = kRegrouped * (magnitude(a) + magnitude(b));
  return flushed(widened(sum, 0, (Index{may_be_exact} & Index{fits_fp32(sum)}) != 0 ? 0 : error));
}

// What f64 loses of a + b, by Knuth's two-sum.
double lost_in_sum(double a, double b) {
  const double sum = a + b, of_b = sum - a;
  return (a - (sum - of_b)) + (b - of_b);
}

// A multiply-add in 16 bits rounds the true sum, so a term that is too small for f64 still breaks a tie.
Interval one_sum(Interval a, Interval b) {
  const Interval sum = a + b, next = widened(sum, std::numeric_limits<double>::epsilon());
  const Interval whole{sum.exact, pick(lost_in_sum(a.lo, b.lo) < 0, next.lo, sum.lo),
                       pick(lost_in_sum(a.hi, b.hi) > 0, next.hi, sum.hi)};
  return flushed(hull(whole, {0, static_cast<float>(sum.lo), static_cast<float>(sum.hi)}));
}

Interval regrouped_product(Interval a, Interval b) {
  const Interval p = a * b;
  return in_fp32(p, fits_fp32(p) ? 0 : kRegrouped);
}

// A partial product that is flushed loses the least normal number, and the other factors magnify that. The
// same bound on all partial products says whether one can overflow.
Interval product_in_any_order(Interval a, Interval b, Interval c) {
  const Interval p = a * b * c;
  const double reach = (1 + magnitude(a)) * (1 + magnitude(b)) * (1 + magnitude(c));
  const double lost = magnitude(p) == 0 ? 0 : 2 * kF32MinNormal * reach;
  return widened(p, kRegrouped, reach <= kF32Max ? lost : kInfinity);
}

bool is_bounded(Interval x) { return magnitude(x) <= kF32Max; }
Interval without_nan(Interval x) { return {x.lo, x.lo, x.hi}; }

// `rule` for operands that are not both ordinary. `ieee` is the bare operation, whose extremes and whose
// NaNs lie at the ends of the operands or at zero.
Interval by_cases(Interval a, Interval b, const std::function<double(double, double)>& ieee,
                  const std::function<Interval(Interval, Interval)>& rule) {
  if (state_of(a) == State::NaN || state_of(b) == State::NaN) return kMustBeNaN;
  if (is_bounded(a) && is_bounded(b)) return or_nan(rule(without_nan(a), without_nan(b)));
  const bool gave_up = state_of(a) == State::Unjudged || state_of(b) == State::Unjudged;
  const double centre = ieee(a.exact, b.exact);
  bool nan = gave_up || std::isnan(centre);
  double lo = kInfinity, hi = -kInfinity;
  a = overflowed(a);
  b = overflowed(b);
  for (const double p : {a.lo, a.hi, std::clamp(0.0, a.lo, a.hi)}) {
    for (const double q : {b.lo, b.hi, std::clamp(0.0, b.lo, b.hi)}) {
      nan = nan || std::isnan(ieee(p, q));
      lo = std::fmin(lo, ieee(p, q));
      hi = std::fmax(hi, ieee(p, q));
    }
  }
  if (lo > hi) return kMustBeNaN;
  if (lo == -kInfinity && hi == kInfinity) return nan && !gave_up ? kAnyValue : unjudged(centre);
  const auto held = [](double end) {
    return std::isinf(end) ? exactly(end) : in_fp32(exactly(end), kDivisionError);
  };
  return {nan ? kNaN : centre, held(lo).lo, held(hi).hi};
}

// For an operation whose operands commute.
template <class Ieee, class Rule>
Value binary(const Value& a, const Value& b, Ieee ieee, Rule rule) {
  const Extent extent = common_extent(a.extent(), b.extent());
  const bool swapped = a.extent().columns < extent.columns;
  const Value &wide = swapped ? b : a, &other = swapped ? a : b;
  Value result = with_operand(wide, [&](auto x) {
    if (other.extent().columns < extent.columns) return apply_rule(extent, rule, x, Operand<Repeated>{other});
    return with_operand(other, [&](auto y) { return apply_rule(extent, rule, x, y); });
  });
  if (a.ordinary() && b.ordinary()) return result;
  return result.replaced([&](Index i, Interval plain) {
    const Interval x = element_for(a, extent, i), y = element_for(b, extent, i);
    return is_ordinary(x) && is_ordinary(y) ? plain : by_cases(x, y, ieee, rule);
  });
}

// The noise of a sum or a product. The fp32 error of the step itself may be biased, so it counts as drift.
template <bool kProduct>
Value propagated(const Value& result, const Value& a, const Value& b, double error) {
  if (!a.has_noise() && !b.has_noise()) return result;
  const Value x = a.with_noise().broadcast(result.extent()), y = b.with_noise().broadcast(result.extent());
  return result.with_noise(
      [error, xs = x.centres(), ys = y.centres(), p = Noises(x), q = Noises(y)](Index i) {
        const double dx = kProduct ? ys[i] : 1, dy = kProduct ? xs[i] : 1;
        const double size = kProduct ? std::fabs(xs[i] * ys[i]) : std::fabs(xs[i]) + std::fabs(ys[i]);
        const double cross_variance = kProduct ? p[i].variance() * q[i].variance() : 0;
        const double cross_drift = kProduct ? p[i].drift * q[i].drift : 0;
        // A factor magnifies the other's noise by its size as the kernel holds it.
        const double gx = kProduct ? dx + std::copysign(q[i].drift, dx) : 1,
                     gy = kProduct ? dy + std::copysign(p[i].drift, dy) : 1;
        return Noise{gx * gx * p[i].own + gy * gy * q[i].own + cross_variance,
                     merged(gx * p[i].shared, gy * q[i].shared),
                     std::fabs(dx) * p[i].drift + std::fabs(dy) * q[i].drift + cross_drift + error * size +
                         (size == 0 ? 0 : kF32MinNormal)};
      });
}

// Nothing unless every sum is a normal fp32 number, as most sums of 16-bit values are.
std::optional<Value> exact_sum(const Value& a, const Value& b) {
  if (!a.exact() || !b.exact() || a.extent() != b.extent()) return std::nullopt;
  Fields centres(1, a.size());
  const Index exact = vector_loop([size = a.size(), x = a.centres(), y = b.centres(), sum = centres[0]] {
    Index count = 0;
    KASSAY_INDEPENDENT_ITERATIONS
    for (Index i = 0; i < size; ++i) {
      sum[i] = x[i] + y[i];
      count += Index{fits_fp32(exactly(sum[i]))} & Index{is_zero_or_normal(sum[i])} &
               Index{lost_in_sum(x[i], y[i]) == 0};
    }
    return count;
  });
  return exact == a.size() ? std::optional(Value(a.extent(), std::move(centres), true)) : std::nullopt;
}

Value sum_bounds(const Value& a, const Value& b, Grouping grouping) {
  const bool may_be_exact = grouping != Grouping::Distributed;
  if (std::optional<Value> sum = may_be_exact ? exact_sum(a, b) : std::nullopt) return *std::move(sum);
  if (grouping == Grouping::AsWritten)
    return binary(a, b, std::plus(), [](Interval x, Interval y) { return one_sum(x, y); });
  return binary(a, b, std::plus(), [=](Interval x, Interval y) { return regrouped_sum(x, y, may_be_exact); });
}

Value product_bounds(const Value& a, const Value& b, const Value& c) {
  const Extent extent = common_extent(common_extent(a.extent(), b.extent()), c.extent());
  const auto widen = [&](const Value& x) { return x.broadcast({x.extent().rows, extent.columns}); };
  if (a.extent().columns < extent.columns) return product_bounds(widen(a), b, c);
  if (c.extent().columns < extent.columns) return product_bounds(a, b, widen(c));
  const auto rule = [](Interval x, Interval y, Interval z) { return product_in_any_order(x, y, z); };
  Value result = with_operand(a, [&](auto x) {
    return with_operand(c, [&](auto z) {
      if (b.extent().columns == 1) return apply_rule(extent, rule, x, Operand<Repeated>{b}, z);
      return apply_rule(extent, rule, x, Operand<Ranges>{b}, z);
    });
  });
  if (a.ordinary() && b.ordinary() && c.ordinary()) return result;
  const Value in_turn = a.without_noise() * b.without_noise() * c.without_noise();
  return result.replaced([&](Index i, Interval plain) {
    const auto ordinary = [&](const Value& x) { return is_ordinary(element_for(x, extent, i)); };
    return ordinary(a) && ordinary(b) && ordinary(c) ? plain : in_turn[i];
  });
}

// Adds what a blind rounding loses where the product of two of the three factors is subnormal in its type.
Value with_underflow(const Value& p, const Value& a, const Value& b, const Value& c, double lost) {
  const Extent extent = p.extent();
  const Value x = a.without_noise().broadcast(extent), y = b.without_noise().broadcast(extent),
              z = c.without_noise().broadcast(extent);
  const auto error = [lost, x = Ranges(x), y = Ranges(y), z = Ranges(z), p = Ranges(p)](Index i) {
    const double third = at_least(at_least(magnitude(x[i]), magnitude(y[i])), magnitude(z[i]));
    return (Index{magnitude(p[i]) == 0} | Index{!is_ordinary(p[i])}) != 0 ? 0 : lost * third;
  };
  Value bounds = p.replaced([error](Index i, Interval v) {
    return Interval{v.exact, v.lo - error(i), v.hi + error(i)};
  });
  if (!p.has_noise()) return bounds;
  return bounds.with_noise([error, noises = Noises(p)](Index i) {
    const Noise old = noises[i];
    return Noise{old.own + error(i) * error(i), old.shared, old.drift};
  });
}

// With no error of its own.
Value reciprocal(const Value& x) {
  Value bounds = x.replaced([](Index, Interval v) {
    const bool stays = some(std::isnan(v.lo), std::isnan(v.hi), every(is_open(v), std::isnan(v.exact)));
    const Interval held = overflowed(v), inverse = flushed({1 / v.exact, 1 / held.hi, 1 / held.lo});
    return pick(stays, v, pick(every(v.lo <= 0, v.hi >= 0, v.lo != v.hi), unjudged(inverse.exact), inverse));
  });
  if (!x.has_noise()) return bounds;
  return bounds.with_noise([inverse = Ranges(bounds), noises = Noises(x)](Index i) {
    // The steepest slope in the interval, and the curvature, which moves the mean.
    const double most = magnitude(inverse[i]), slope = most * most;
    const Noise old = noises[i];
    return Noise{slope * slope * old.own, -slope * old.shared, slope * (old.drift + most * old.variance())};
  });
}

}  // namespace

Value add(const Value& a, const Value& b, Grouping grouping) {
  return propagated<false>(sum_bounds(a, b, grouping), a, b,
                           grouping == Grouping::AsWritten ? kU : kRegrouped);
}

Value operator-(const Value& a) {
  Value bounds = a.replaced([](Index, Interval x) { return Interval{-x.exact, -x.hi, -x.lo}; });
  if (!a.has_noise()) return bounds;
  return bounds.with_noise([old = Noises(a)](Index i) {
    return Noise{old[i].own, -old[i].shared, old[i].drift};
  });
}

Value operator*(const Value& a, const Value& b) {
  const auto rule = [](Interval x, Interval y) { return regrouped_product(x, y); };
  return propagated<true>(binary(a, b, std::multiplies(), rule), a, b, kRegrouped);
}

Value product(const Value& a, const Value& b, const Value& c, const RoundingPoint& between) {
  if (between.rounds() == Rounds::Taken) return between(a * b) * c;
  Value p = product_bounds(a, b, c);
  if (between.rounds() == Rounds::Either) return either(between(a * b) * c, p);
  if (a.has_noise() || b.has_noise() || c.has_noise()) p = propagated<true>(p, a * b, c, kRegrouped);
  if (between.rounds() == Rounds::Skipped) return p;
  return with_underflow(between(p), a, b, c, between.absolute_error() * (1 + between.relative_error()));
}

Value square(const Value& x) {
  // Both factors are one number, so the product is not negative, and their errors add in full.
  const Value plain = x.without_noise();
  const Value bounds = (plain * plain).replaced([](Index, Interval v) {
    return Interval{v.exact, at_least(v.lo, 0), v.hi};
  });
  Value marked = x.ordinary() ? bounds : bounds.replaced([&](Index i, Interval v) {
    return state_of(x[i]) == State::Unjudged || state_of(x[i]) == State::AnyValue ? x[i] : v;
  });
  if (!x.has_noise()) return marked;
  return marked.with_noise([centres = x.centres(), noises = Noises(x)](Index i) {
    const Noise old = noises[i];
    const double v = centres[i], variance = old.variance();
    return Noise{4 * v * v * old.own + 2 * variance * variance, 2 * v * old.shared,
                 (2 * std::fabs(v) + old.drift) * old.drift + variance + kRegrouped * v * v};
  });
}

Value operator/(const Value& a, const Value& b) {
  const Value inverse = reciprocal(b);
  const auto rule = [](Interval x, Interval y) { return in_fp32(x * y, kDivisionError); };
  return propagated<true>(binary(a, inverse, std::multiplies(), rule), a, inverse, kDivisionError);
}

Value clamp(const Value& x, double lowest, double highest) {
  const auto limit = [=](double v) { return at_most(at_least(v, lowest), highest); };
  Value bounds = x.replaced([limit](Index, Interval v) {
    // What has no bound stays so, or it would count as judged.
    const bool open = is_open(v);
    return Interval{limit(v.exact), open ? v.lo : limit(v.lo), open ? v.hi : limit(v.hi)};
  });
  if (!x.has_noise()) return bounds;
  return bounds.with_noise([=, before = Ranges(x), noises = Noises(x)](Index i) {
    // Cutting off one tail moves the mean, by less than a deviation.
    const Noise old = noises[i];
    const bool cuts = (Index{before[i].lo < lowest} | Index{before[i].hi > highest}) != 0;
    return Noise{old.own, old.shared, old.drift + (cuts ? std::sqrt(old.variance()) : 0)};
  });
}

Value either(const Value& a, const Value& b) {
  const Extent extent = common_extent(a.extent(), b.extent());
  const Value x = a.broadcast(extent), y = b.broadcast(extent);
  Value bounds = x.replaced([other = Ranges(y)](Index i, Interval v) {
    const Interval w = other[i];
    return Interval{std::isnan(w.exact) ? kNaN : v.exact, std::isnan(v.lo) ? w.lo : at_most(v.lo, w.lo),
                    std::isnan(v.hi) ? w.hi : at_least(v.hi, w.hi)};
  });
  if (!x.has_noise() && !y.has_noise()) return bounds;
  const Value p = x.with_noise(), q = y.with_noise();
  return bounds.with_noise([xs = p.centres(), ys = q.centres(), p = Noises(p), q = Noises(q)](Index i) {
    return Noise{at_least(p[i].own, q[i].own),
                 std::fabs(p[i].shared) < std::fabs(q[i].shared) ? q[i].shared : p[i].shared,
                 at_least(p[i].drift, q[i].drift + std::fabs(xs[i] - ys[i]))};
  });
}

}  // namespace kassay
