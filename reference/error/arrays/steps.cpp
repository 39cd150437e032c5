#include "kassay/reference/error/arrays/steps.h"

#include "kassay/reference/error/arrays/spread.h"
#include "kassay/reference/error/elementwise.h"

namespace kassay::arrays {
namespace {

// A function jumps by `jump` at `gap` from the centre, so it changes by at most jump / gap times the error.
Noise across_step(Noise old, double gap, double jump) {
  const double open = gap - old.drift, gain = jump / at_least(open, std::sqrt(old.variance()));
  return pick(open > 0, Noise{gain * gain * old.own, gain * old.shared}, Noise{.drift = jump});
}

// Where m of a row's n errors are the same, a sum of the row sees what it would if all shared m / n of them.
Value lined_up(const Value& x, const Value& before) {
  const Value counts = repeats(before);
  const double others = at_least(static_cast<double>(x.extent().columns - 1), 1);
  return x.with_noise([others, m = counts.centres(), centres = x.centres(), noises = Noises(x)](Index i) {
    const Noise old = noises[i];
    const double common = at_most((m[i] - 1) / others, 1) * old.own;
    return Noise{old.own - common, merged(old.shared, std::copysign(std::sqrt(common), centres[i])),
                 old.drift};
  });
}

struct Outcome {
  double centre;
  Noise noise;
};

// Little noise leaves the rounded value known, but for the chance of crossing a tie. Much noise makes the
// rounding one more error of its own, around the unrounded centre.
Outcome outcome_on_grid(double centre, Noise old, const Rounder& round, double truncates) {
  const double step = round.ulp(centre), off = std::fabs(round(centre) - centre);
  const double gap = pick(truncates > 0, at_most(off, step - off), step / 2 - off);
  const double fresh = at_least(step * step / 12, off * off), variance = old.variance();
  const Noise flip = across_step(old, gap, step);
  const bool known = every(gap - old.drift > std::sqrt(variance), flip.variance() < variance + fresh);
  // A drift moves the mean of all elements, but through those alone that it takes across.
  const double focus = at_least(step / (2 * old.drift + 4 * std::sqrt(variance)), 1);
  const double drift = pick(old.drift > 0, old.drift * focus, 0) + truncates * step;
  return {pick(known, round(centre), centre),
          pick(known, Noise{flip.own, flip.shared}, Noise{old.own + fresh, old.shared, drift})};
}

Value taken(const Value& x, DType type, Rounding mode) {
  if (!x.has_noise()) return RoundingPoint(Rounds::Taken, type, mode)(x);
  const Rounder round(type, mode);
  const auto outcome = [round, truncates = mode == Rounding::Truncate ? 1.0 : 0.0, centres = x.centres(),
                        noises = Noises(x)](Index i) {
    return outcome_on_grid(centres[i], noises[i], round, truncates);
  };
  const Value bounds = x.replaced([round, outcome](Index i, Interval v) {
    const Interval ends = rounded(v, round);
    return Interval{at_most(at_least(outcome(i).centre, ends.lo), ends.hi), ends.lo, ends.hi};
  });
  return lined_up(bounds.with_noise([outcome](Index i) { return outcome(i).noise; }), x);
}

Value blind(const Value& x, DType type, Rounding mode) {
  const RoundingPoint point(Rounds::Blind, type, mode);
  const Value before = x.with_noise(), after = point(before);
  // The point's own variance, as one that only equal elements share.
  const Value spread = after.with_noise([old = Noises(before), now = Noises(after)](Index i) {
    return Noise{at_least(now[i].variance() - old[i].shared * old[i].shared, 0), old[i].shared, now[i].drift};
  });
  Value counted = lined_up(spread, x);
  if (type != DType::F16) return counted;
  return counted.replaced([round = point.rounder(), ends = Ranges(x)](Index i, Interval v) {
    return Interval{v.exact, round(ends[i].lo) == -kInfinity ? -kInfinity : v.lo,
                    round(ends[i].hi) == kInfinity ? kInfinity : v.hi};
  });
}

Value with_overflow(const Value& result, const Value& x, DType type) {
  const Format& format = format_of(type);
  if (format.bytes != 1 || format.is_integer()) return result;
  const double limit = format.max + Rounder(type).ulp(format.max) / 2;
  return result.replaced([limit, has_infinity = format.has_infinity, ends = Ranges(x)](Index i, Interval v) {
    const bool low = ends[i].lo <= -limit, high = ends[i].hi >= limit;
    if (!(low || high) || state_of(v) == State::Unjudged) return v;
    return has_infinity ? Interval{v.exact, low ? -kInfinity : v.lo, high ? kInfinity : v.hi} : or_nan(v);
  });
}

// holds(a, b) gives the outcome at the centres, and the least and the most that the intervals allow.
template <class Holds>
Value comparison(const Value& a, const Value& b, Holds holds) {
  Value bounds = Value::of(a.extent(), [holds, x = Ranges(a), y = Ranges(b)](Index i) {
    const Interval plain = holds(x[i], y[i]);
    const bool may_be_nan = some(std::isnan(x[i].exact), std::isnan(y[i].exact));
    return Interval{plain.exact, pick(may_be_nan, 0, plain.lo), plain.hi};
  });
  if (!a.has_noise() && !b.has_noise()) return bounds;
  const Value x = a.with_noise(), y = b.with_noise();
  return bounds.with_noise([xs = x.centres(), ys = y.centres(), p = Noises(x), q = Noises(y)](Index i) {
    const double own = std::sqrt(p[i].own) + std::sqrt(q[i].own);
    const Noise both{own * own, std::fabs(p[i].shared) + std::fabs(q[i].shared), p[i].drift + q[i].drift};
    return across_step(both, std::fabs(xs[i] - ys[i]), 1);
  });
}

Interval outcomes(bool at_centres, bool always, bool ever) {
  return {pick(at_centres, 1, 0), pick(always, 1, 0), pick(ever, 1, 0)};
}

double whole(double x, Whole direction) {
  switch (direction) {
    case Whole::Down:
      return std::floor(x);
    case Whole::Up:
      return std::ceil(x);
    case Whole::TowardZero:
      return std::trunc(x);
    case Whole::Nearest:
      return std::nearbyint(x);
    case Whole::NearestTiesAway:
      break;
  }
  return std::round(x);
}

}  // namespace

Value rounded_at(const Value& x, Rounds rounds, DType type, Rounding mode) {
  if (rounds == Rounds::Skipped || bytes_of(type) >= 4) return x;
  Value result = rounds == Rounds::Taken ? taken(x, type, mode) : blind(x, type, mode);
  if (x.ordinary() && bytes_of(type) > 1) return result;
  // What has no bound stays so, or it would count as judged.
  const Value open =
      result.replaced([ends = Ranges(x)](Index i, Interval v) { return pick(is_open(ends[i]), ends[i], v); });
  if (rounds == Rounds::Taken || bytes_of(type) > 1) return with_overflow(open, x, type);
  const Value saturating = open.replaced([max = format_of(type).max](Index, Interval v) {
    return Interval{v.exact, at_most(v.lo, max), at_least(v.hi, -max)};
  });
  // Saturation is no small error.
  return with_overflow(saturating.with_noise([max = format_of(type).max, centres = x.centres(),
                                              noises = Noises(open)](Index i) {
    return Noise{noises[i].own, noises[i].shared, noises[i].drift + at_least(std::fabs(centres[i]) - max, 0)};
  }),
                       x, type);
}

Value stored_in(const Value& x, DType type) { return with_overflow(x, x, type); }

Value rounded_to_tf32(const Value& x) {
  constexpr double kStep = 0x1p-10;
  const Value before = x.with_noise();
  const Value bounds =
      before.replaced([](Index, Interval v) { return is_ordinary(v) ? widened(v, kStep) : v; });
  return lined_up(bounds.with_noise([centres = x.centres(), noises = Noises(before)](Index i) {
    // A truncation has the variance of a rounding, and a mean of under half a step.
    const double half = kStep / 2 * centres[i];
    return Noise{noises[i].own + kRoundingVariance * half * half, merged(noises[i].shared, -half / 4),
                 noises[i].drift};
  }),
                  x);
}

Value whole_part(const Value& x, Whole direction) {
  Value bounds = x.replaced([direction](Index, Interval v) {
    return Interval{whole(v.exact, direction), whole(v.lo, direction), whole(v.hi, direction)};
  });
  if (!x.has_noise()) return bounds;
  const double edge = direction == Whole::Nearest || direction == Whole::NearestTiesAway ? 0.5 : 0;
  return bounds.with_noise([edge, centres = x.centres(), noises = Noises(x)](Index i) {
    const double from_edge = centres[i] - edge;
    const Noise old = noises[i], flip = across_step(old, std::fabs(from_edge - std::nearbyint(from_edge)), 1);
    return Noise{old.own + flip.own, old.shared + flip.shared, old.drift + flip.drift};
  });
}

Value less(const Value& a, const Value& b, bool or_equal) {
  return comparison(a, b, [or_equal](Interval x, Interval y) {
    const auto below = [or_equal](double p, double q) { return some(p < q, every(or_equal, p == q)); };
    return outcomes(below(x.exact, y.exact), below(x.hi, y.lo), below(x.lo, y.hi));
  });
}

Value equal(const Value& a, const Value& b) {
  return comparison(a, b, [](Interval x, Interval y) {
    return outcomes(x.exact == y.exact, every(x.hi == y.lo, x.lo == y.hi), every(x.lo <= y.hi, y.lo <= x.hi));
  });
}

Value is_nan(const Value& x) {
  return Value::of(x.extent(), [v = Ranges(x)](Index i) {
    return outcomes(std::isnan(v[i].lo), std::isnan(v[i].lo), std::isnan(v[i].exact) || is_open(v[i]));
  });
}

}  // namespace kassay::arrays
