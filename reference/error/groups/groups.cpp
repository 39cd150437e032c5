#include "kassay/reference/error/groups/groups.h"

#include <algorithm>
#include <numbers>
#include <vector>

#include "kassay/reference/error/elementwise.h"

namespace kassay {
namespace {

// __fdividef (CUDA manual), or a product with an approximate reciprocal.
constexpr double kOneDivision = kMathError + kU;
// a / qmax, where a may be a floor that was rounded to fp32.
constexpr double kQuotientError = kOneDivision + kU;
// A kernel may multiply by qmax / a, which differs from 1 / scale by two divisions. Or it takes NVFP4's
// g / scale from two reciprocals, and its scale from a / 6 / (1 / g). Two products follow in each case.
constexpr double kTwoDivisions = 2 * kOneDivision + 2 * kU;

double power_below(double x) {
  constexpr std::uint64_t kExponentField = 0x7FF0000000000000;
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) & kExponentField);
}
double power_from(double x) { return power_below(x) < x ? 2 * power_below(x) : x; }

bool is_invertible(Interval x) { return x.lo >= kF32MinNormal && x.hi <= 1 / kF32MinNormal; }

Interval raised_to(Interval x, Interval least) {
  return {at_least(x.exact, least.exact), at_least(x.lo, least.lo), at_least(x.hi, least.hi)};
}

Interval over(Interval x, double divisor) { return {x.exact / divisor, x.lo / divisor, x.hi / divisor}; }

// What an fp32 log2 may take x for. It errs by kLogError of its result, or of 1 if that is more (CUDA manual,
// __log2f), and is exact on a power of two. A kernel may subtract log2 qmax from log2 a, and so take two.
Interval through_log2(Interval x, double qmax) {
  const auto slack = [qmax](double end) {
    if (end == 0 || is_power_of_two(end)) return 0.0;
    const int logarithms = std::abs(std::ilogb(end)) + 1 + 2 * (std::ilogb(qmax) + 1);
    return end * std::numbers::ln2 * kLogError * logarithms;
  };
  return {x.exact, x.lo - slack(x.lo), x.hi + slack(x.hi)};
}

// In eager 16-bit code the floor and the quotient are each rounded to T.
Interval after_steps(Interval x, double error, const GroupFormat& format) {
  const Interval wide = widened(x, error + 2 * format.step.relative_error(), format.step.absolute_error());
  return {x.exact, at_least(wide.lo, 0), wide.hi};
}

Interval power_scale(Interval a, const GroupFormat& format) {
  const double top = power_below(format.qmax);
  const auto from = [](Interval x) {
    return Interval{power_from(x.exact), power_from(x.lo), power_from(x.hi)};
  };
  const auto below = [](Interval x) {
    return Interval{power_below(x.exact), power_below(x.lo), power_below(x.hi)};
  };
  switch (format.rule) {
    case ScaleRule::Up: {
      const double error = top == format.qmax ? 0 : kQuotientError;
      return from(through_log2(after_steps(over(a, format.qmax), error, format), format.qmax));
    }
    case ScaleRule::Ceil:
      return from(through_log2(over(a, top), format.qmax));
    case ScaleRule::Floor:
      return below(through_log2(over(a, top), format.qmax));
    default: {  // These work on the bits of a, and so have no error.
      const double half_step =
          format.rule == ScaleRule::EvenFp4 ? top / 4 : Rounder(format.codes).ulp(top) / 2;
      return below(over(a, top - half_step / 2));
    }
  }
}

double rounded_directly(double x, const GroupFormat& format) {
  const Rounder round(format.scales, Rounding::Truncate);
  const double down = round(x);
  return format.rule == ScaleRule::CodeUp && down < x ? round(down + round.ulp(down)) : down;
}

// Before the store rounds it, and for an ordinary a.
Interval legal_scale(Interval largest, const GroupFormat& format) {
  const Interval a = raised_to(largest, exactly(format.amax_floor)), floor = exactly(format.scale_floor);
  const bool may_vanish = at_least(a.lo * (1 - kTwoDivisions) / format.qmax, floor.lo) < kF32MinNormal;
  Interval scale{};
  if (gives_powers(format.rule)) {
    scale = raised_to(power_scale(a, format), exactly(power_from(format.scale_floor)));
  } else if (format.rule == ScaleRule::Quotient) {
    const double error = format.scales == DType::F32 ? kQuotientError : kTwoDivisions;
    scale = after_steps(raised_to(over(a, format.qmax), floor), error, format);
  } else {
    const Interval x = raised_to(after_steps(over(a, format.qmax), kTwoDivisions, format), floor);
    scale = {rounded_directly(x.exact, format), rounded_directly(x.lo, format),
             rounded_directly(x.hi, format)};
  }
  const bool underflows = bytes_of(format.scales) == 4 || format.scales == DType::E8M0;
  if (!may_vanish && !(underflows && scale.lo < kF32MinNormal)) return scale;
  const double least = format.scales == DType::E8M0 ? format_of(DType::E8M0).min_normal : 0;
  return any_finite(format.scales, at_least(scale.exact, least));
}

enum class Group : std::uint8_t {
  Judged,
  Tiny,       // Its scale has no fp32 reciprocal. The codes are finite, and no more is known.
  Cancelled,  // Its scale may be an fp8 zero, and any codes then mean zeros.
  Unjudged,
  Undefined,  // It holds NaN or an infinity.
};

struct Scaling {
  Group kind;
  Interval factor{};
};

Scaling scaling_of(Interval largest, const GroupFormat& format, const double* stored) {
  if (!is_ordinary(largest)) return {std::isnan(largest.exact) ? Group::Undefined : Group::Unjudged};
  if (largest.hi == 0) return {Group::Judged};
  Interval scale = exactly(stored != nullptr ? *stored : 0);
  if (!is_invertible(scale)) {
    const Interval legal = legal_scale(largest, format);
    scale = rounded(legal, Rounder(format.scales, format.scale_rounding));
    if (format.scales == DType::F32) scale = hull(scale, legal);
  }
  if (!is_invertible(scale)) {
    const bool is_fp8 = format_of(format.scales).min_normal > kF32MinNormal;
    // A golden file gives codes beside the scale, and the two must agree.
    return {is_fp8 && scale.exact == 0 ? Group::Cancelled
            : is_fp8                   ? Group::Unjudged
                                       : Group::Tiny,
            exactly(scale.exact > 0 ? 1 / scale.exact : 0)};
  }
  const bool is_exact = format.powers_are_exact && is_power_of_two(scale.lo) && is_power_of_two(scale.hi);
  const double error = is_exact ? 0 : kTwoDivisions + format.step.relative_error();
  return {Group::Judged, widened({1 / scale.exact, 1 / scale.hi, 1 / scale.lo}, error)};
}

Value scaled(const Value& z, const std::vector<Scaling>& groups, const GroupFormat& format) {
  const Value factors = Value::of({z.extent().rows, 1}, [&](Index group) { return groups[group].factor; });
  // Roundings alone can push a code past qmax, and against those a kernel need not clamp.
  const double limit = format.clamps ? format.qmax : kF32Max;
  const double reach = limit * (1 + kQuotientError + kTwoDivisions + 3 * format.step.relative_error());
  const auto rule = [limit, reach](Interval x, Interval factor) {
    const double lo = at_most(x.lo * factor.lo, x.lo * factor.hi),
                 hi = at_least(x.hi * factor.lo, x.hi * factor.hi);
    return Interval{at_most(at_least(x.exact * factor.exact, -limit), limit),
                    at_most(at_least(lo, -reach), limit), at_most(at_least(hi, -limit), reach)};
  };
  return format.step(apply_rule(z.extent(), rule, Operand<Ranges>{z}, Operand<Repeated>{factors}));
}

Value with_ties_settled(const Value& codes, const GroupFormat& format) {
  const bool store_does_it = format.ties == Ties::Even && format.code_rounding == Rounding::NearestEven;
  if (format.codes != DType::E2M1 || store_does_it || format.code_rounding == Rounding::Truncate)
    return codes;
  const Rounder round(DType::E2M1, format.ties == Ties::Away ? Rounding::TiesAway : Rounding::NearestEven);
  const double pull = format.ties == Ties::ToZero ? 1 - 0x1p-40 : 1;  // less than any step of fp32
  return codes.replaced([=](Index, Interval code) { return rounded(code * pull, round); });
}

}  // namespace

bool is_power_of_two(double x) { return x > 0 && power_below(x) == x; }

Value group_scales(const Value& largest, const GroupFormat& format, std::span<const double> stored) {
  std::vector<Interval> scales(largest.size());
  for (Index group = 0; group < largest.size(); ++group) {
    Interval& scale = scales[group];
    scale = is_ordinary(largest[group]) ? legal_scale(largest[group], format) : largest[group];
    if (!gives_powers(format.rule) || stored.empty() || !(scale.lo > 0)) continue;
    if (stored[group] > scale.lo && stored[group] < scale.hi && !is_power_of_two(stored[group]))
      scale = exactly(scale.exact);
  }
  return Value::of(largest.extent(), [&](Index group) { return scales[group]; });
}

Value group_codes(const Value& z, const Value& largest, const GroupFormat& format,
                  const StoredGroups& stored) {
  std::vector<Scaling> groups(largest.size());
  for (Index group = 0; group < largest.size(); ++group)
    groups[group] =
        scaling_of(largest[group], format, stored.scales.empty() ? nullptr : &stored.scales[group]);
  Value codes = with_ties_settled(scaled(z, groups, format), format);
  if (std::ranges::all_of(groups, [](const Scaling& group) { return group.kind == Group::Judged; }))
    return codes;

  const Value got = stored.codes ? stored.codes() : Value();
  return codes.replaced([&, width = z.extent().columns](Index i, Interval code) {
    switch (groups[i / width].kind) {
      case Group::Judged:
        return code;
      case Group::Cancelled:
        return kAnyValue;
      case Group::Tiny:
        if (got.size() > 0 && !std::isfinite(got[i].exact)) return any_finite(format.codes, code.exact);
        [[fallthrough]];
      case Group::Unjudged:
        return unjudged(code.exact);
      default: {
        // A maximum may keep NaN or skip it. Where the codes can say NaN, either they or the scale must.
        const bool scale_is_silent = !stored.scales.empty() && !std::isnan(stored.scales[i / width]);
        return scale_is_silent && format_of(format.codes).has_nan() && std::isnan(z[i].lo) ? kMustBeNaN
                                                                                           : kAnyValue;
      }
    }
  });
}

}  // namespace kassay
