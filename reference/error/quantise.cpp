#include "kassay/reference/error/quantise.h"

#include <algorithm>
#include <vector>

#include "kassay/reference/error/arithmetic.h"
#include "kassay/reference/error/elementwise.h"

namespace kassay {
namespace {

// A kernel may multiply by qmax / max|z|, which differs from 1 / scale by the errors of two divisions; then
// come the product, and qmax as a factor.
constexpr double kCodeError = 2 * (kMathError + kU) + 2 * kU;

// It and its reciprocal.
bool is_normal_fp32(Interval x) { return x.lo >= kF32MinNormal && x.hi <= 1 / kF32MinNormal; }

Interval inverse(Interval scale, const CodeFormat& format) {
  return widened({1 / scale.exact, 1 / scale.hi, 1 / scale.lo}, kCodeError + format.step.relative_error());
}

// A rounded scale can push a code past qmax, and a kernel may clamp it or not.
Interval code(Interval z, Interval inverse_scale, double qmax) {
  const double lo = at_most(z.lo * inverse_scale.lo, z.lo * inverse_scale.hi);
  const double hi = at_least(z.hi * inverse_scale.lo, z.hi * inverse_scale.hi);
  const double exact = at_most(at_least(z.exact * inverse_scale.exact, -qmax), qmax);
  return {exact, at_most(lo, qmax), at_least(hi, -qmax)};
}

// The scale that one row's codes are judged by.
Interval applied_scale(const Value& z, Index row, Interval scale, const CodeFormat& format,
                       const StoredCodes& stored) {
  // Zero or an infinity is either what the scale rounds to, and then says nothing of the codes, or wrong.
  if (stored.scales.empty() || !is_normal_fp32(exactly(stored.scales[row])))
    return hull(scale, rounded(scale, Rounder(format.scales, format.scale_rounding)));
  const Interval own = exactly(stored.scales[row]);
  if (format.scales == DType::F32) return own;
  // A 16-bit scale was applied either as stored or before it was rounded, but in one way for the whole row.
  if (!is_normal_fp32(scale) || stored.codes.empty() || format.step.rounds() != Rounds::Skipped)
    return hull(scale, own);
  const Index n = z.extent().columns;
  const auto misses = [&, round = Rounder(format.codes, format.code_rounding)](Interval candidate) {
    const Interval factor = inverse(candidate, format);
    Index count = 0;
    for (Index i = row * n; i < (row + 1) * n; ++i) {
      const Interval legal = code(z[i], factor, format.qmax);
      count += Index{stored.codes[i] < round(legal.lo)} + Index{stored.codes[i] > round(legal.hi)};
    }
    return count;
  };
  return misses(scale) < misses(own) ? scale : own;
}

// A maximum may keep NaN or skip it. Where the codes can say NaN, either they or the scale must.
Interval code_beside_nan(Interval z, Index row, const CodeFormat& format, const StoredCodes& stored) {
  const bool must_say_nan =
      format_of(format.codes).has_nan() && !stored.scales.empty() && !std::isnan(stored.scales[row]);
  return must_say_nan && std::isnan(z.lo) ? kMustBeNaN : kAnyValue;
}

}  // namespace

Quantised quantise(const Value& z, const Value& largest, const CodeFormat& format,
                   const StoredCodes& stored) {
  const auto [rows, n] = z.extent();
  // The floor may be on the scale or on the maximum.
  const Value scales =
      format.step(clamp(largest, format.scale_floor * format.qmax, kInfinity) / format.qmax, 2);
  const auto may_vanish = [&](Index row) { return largest[row].lo == 0 || scales[row].lo < kF32MinNormal; };

  std::vector<bool> judged(rows);
  const Value factors = Value::of({rows, 1}, [&](Index row) {
    judged[row] = largest[row].hi == 0;
    if (judged[row] || !is_ordinary(scales[row])) return exactly(0);
    const Interval applied = applied_scale(z, row, scales[row], format, stored);
    judged[row] = is_normal_fp32(applied) && (!may_vanish(row) || applied.lo == applied.hi);
    // Golden files give even unjudged codes beside the scale, and the two must agree.
    return judged[row] ? inverse(applied, format) : exactly(applied.exact > 0 ? 1 / applied.exact : 0);
  });
  const auto rule = [qmax = format.qmax](Interval x, Interval factor) { return code(x, factor, qmax); };
  Value codes =
      with_operand(z, [&](auto x) { return apply_rule(z.extent(), rule, x, Operand<Repeated>{factors}); });
  if (z.has_noise()) {
    const Value unclamped = z * factors;
    codes = codes.with_noise([noises = Noises(unclamped)](Index i) { return noises[i]; });
  }
  codes = format.step(codes);
  if (std::ranges::count(judged, false) > 0) {
    codes = codes.replaced([&, n = n](Index i, Interval plain) {
      if (judged[i / n]) return plain;
      if (!std::isnan(largest[i / n].exact)) return unjudged(plain.exact);
      return code_beside_nan(z[i], i / n, format, stored);
    });
  }
  const auto as_stored = [&](Index row, Interval scale) {
    return is_ordinary(scale) && may_vanish(row) ? any_finite(format.scales, scale.exact) : scale;
  };
  const Value legal = scales.replaced(as_stored);
  if (!legal.has_noise()) return {legal, codes};
  return {legal.with_noise([&](Index row) { return may_vanish(row) ? Noise{kInfinity} : scales.noise(row); }),
          codes};
}

Value saturated(const Value& x, double qmax) {
  Value plain = clamp(x, -qmax, qmax);
  if (x.ordinary()) return plain;
  return plain.replaced([&](Index i, Interval v) {
    const State state = state_of(x[i]);
    if (state != State::Overflows && state != State::Infinite) return v;
    return Interval{kNaN, x[i].lo < -kF32Max ? -kInfinity : v.lo, x[i].hi > kF32Max ? kInfinity : v.hi};
  });
}

}  // namespace kassay
