#include <algorithm>

#include "kassay/reference/norm/row.h"

namespace kassay::norm {
namespace {

// A division, or a product with a rounded reciprocal; or the floor as an fp32 number.
constexpr double kScaleError = kMathError + kU;
// A kernel may multiply by qmax / max|z|, which differs from 1 / yscale by the errors of both.
constexpr double kCodeError = 2 * kScaleError + 2 * kU;

const Tensor* find_output(const TensorMap& outputs, std::string_view name) {
  const auto found = outputs.find(name);
  return found == outputs.end() ? nullptr : &found->second;
}

bool is_normal_fp32(Interval x) { return x.lo >= kF32MinNormal && x.hi <= 1 / kF32MinNormal; }

// A rounded scale can push a code past qmax, and a kernel may clamp it or not.
Interval code(Interval z, Interval inverse_scale, double qmax) {
  const double lo = at_most(z.lo * inverse_scale.lo, z.lo * inverse_scale.hi);
  const double hi = at_least(z.hi * inverse_scale.lo, z.hi * inverse_scale.hi);
  const double exact = at_most(at_least(z.exact * inverse_scale.exact, -qmax), qmax);
  return {exact, at_most(lo, qmax), at_least(hi, -qmax)};
}

}  // namespace

Quantiser::Quantiser(const Problem& problem, const Variant& variant, const TensorMap& outputs)
    : n_(problem.dim("n")),
      q_(problem.dtype("Q")),
      scale_type_(problem.dtype("yscale")),
      qmax_(problem.parameters.real("qmax")),
      divisor_(variant.is("qmax-128") ? 128 : qmax_),
      floor_(problem.parameters.real("scale_floor")),
      kernel_scales_(find_output(outputs, "yscale")),
      kernel_codes_(find_output(outputs, "q")),
      round_scale_(variant.rounder(scale_type_)),
      round_code_(variant.rounder(q_)),
      step_(problem.dtype("T"), variant),
      measured_columns_(variant.is("maximum-without-tail") && n_ > 8 ? n_ - n_ % 8 : n_),
      signed_maximum_(variant.is("signed-maximum")),
      maximum_of_y_(variant.is("maximum-before-xscale")),
      maximum_carried_(variant.is("maximum-carried-over")),
      inverse_stored_(variant.is("inverse-scale")),
      divides_by_zero_(variant.is("zero-row-divided")) {
  if (problem.has("xscale")) xscale_ = problem.input("xscale").values();
  if (variant.is("xscale-divided"))
    std::ranges::transform(xscale_, xscale_.begin(), [](double x) { return 1 / x; });
}

void Quantiser::smooth(IntervalRow& y) const {
  if (xscale_.empty()) return;
  // The product, or weight · xscale ahead of it, may be flushed; |v · r| is at most √n.
  const double flush = kF32MinNormal * (1 + std::sqrt(static_cast<double>(n_))) + step_.absolute;
  const double relative = roundings(2) + step_.relative * (2 + step_.relative);
  for (Index begin = 0; begin < y.size(); begin += n_) {
    y.fill({begin, begin + n_}, [=, &y, xscale = xscale_.data()](Index i) {
      const Interval x = y[i];
      const double factor = xscale[i - begin];
      const Interval z = widened(x * factor, relative, magnitude(x) == 0 ? 0 : flush);
      // Where an infinity meets the error terms, nothing is known.
      const bool unknown = magnitude(x) + std::fabs(factor) == kInfinity;
      return Interval{unknown ? 0 : z.exact, unknown ? -kInfinity : z.lo, unknown ? kInfinity : z.hi};
    });
  }
}

void Quantiser::expect(IntervalRow& z, Index first_row, const Sink& sink) const {
  IntervalRow scales(z.size() / n_);
  for (Index row = 0; row < scales.size(); ++row)
    scales.set(row, quantise_row(z, {row * n_, (row + 1) * n_}, first_row + row));
  sink(scales.as("yscale", first_row));
  sink(z.as("q", first_row * n_));
}

// max|z|. Its exact value is NaN if the row has a special answer.
Interval Quantiser::largest(const IntervalRow& z, Span row) const {
  const auto is_special = [v = z.view(), row](Index i) {
    const Interval x = v[row.begin + i];
    return !(std::fabs(x.exact + x.lo + x.hi) < kInfinity);
  };
  if (count_where(n_, is_special) > 0) return anything(kNaN);
  const IntervalRow y(maximum_of_y_ ? n_ : 0, [&](Index i) { return z[row.begin + i] * (1 / xscale_[i]); });
  const auto size_at = [v = maximum_of_y_ ? y.view() : z.view(),
                        mirror = signed_maximum_ ? 0.0 : -1.0](Index i) {
    const Interval x = v[i];
    return Interval{at_least(x.exact, mirror * x.exact), at_least(x.lo, mirror * x.hi),
                    at_least(x.hi, mirror * x.lo)};
  };
  const Span measured = maximum_of_y_ ? Span{0, n_} : Span{row.begin, row.begin + measured_columns_};
  return fold(measured, size_at, [](double a, double b) { return at_least(a, b); });
}

Interval Quantiser::quantise_row(IntervalRow& z, Span row, Index row_number) const {
  const auto set_codes = [&](Interval codes) { z.fill(row, [codes](Index) { return codes; }); };
  const Interval amax = largest(z, row);
  if (std::isnan(amax.exact) || amax.hi > kF32Max) {
    // A maximum may keep or skip NaN. Where the codes can say NaN, either they or the scale must.
    const bool codes_say_nan =
        q_ != DType::I8 && kernel_scales_ != nullptr && !std::isnan(kernel_scales_->at(row_number));
    z.fill(row, [&](Index i) { return codes_say_nan && std::isnan(z[i].lo) ? kMustBeNaN : anything(kNaN); });
    return anything(kNaN);
  }
  if (amax.hi == 0) {
    const Interval zero_over_zero = q_ == DType::I8 ? any_finite(q_) : kMustBeNaN;
    set_codes(divides_by_zero_ && floor_ == 0 ? zero_over_zero : exactly(0));
    return any_finite(scale_type_, floor_);
  }

  const bool inherits = maximum_carried_ && row_number > 0 && kernel_scales_ != nullptr;
  const double floor = inherits ? at_least(floor_, kernel_scales_->at(row_number - 1)) : floor_;
  const auto scale_for = [&](double x) { return at_least(x / divisor_, floor); };
  const Interval scale =
      step_.after(2, widened({scale_for(amax.exact), scale_for(amax.lo), scale_for(amax.hi)}, kScaleError));
  // A row that flushing may empty, or whose scale it may, can be treated as a zero row.
  const bool may_vanish = amax.lo == 0 || scale.lo < kF32MinNormal;
  const Interval applied = applied_scale(z, row, row_number, scale);
  if (is_normal_fp32(applied) && (!may_vanish || applied.lo == applied.hi)) {
    z.fill(row, [&z, inverse_scale = inverse(applied), qmax = qmax_](Index i) {
      return code(z[i], inverse_scale, qmax);
    });
    if (step_.relative > 0) z.fill(row, [&](Index i) { return step_.after(1, z[i]); });
  } else {
    // Golden files give these codes beside the scale, and the two must agree.
    const Interval inverse_scale = exactly(applied.exact > 0 ? 1 / applied.exact : 0);
    z.fill(row, [&](Index i) { return anything(code(z[i], inverse_scale, qmax_).exact); });
  }
  if (may_vanish) return any_finite(scale_type_, scale.exact);
  return inverse_stored_ ? inverse(scale) : scale;
}

// The scale that the codes are judged by: the kernel's own if it is known.
Interval Quantiser::applied_scale(const IntervalRow& z, Span row, Index row_number, Interval scale) const {
  if (kernel_scales_ == nullptr || inverse_stored_) return hull(scale, rounded(scale, round_scale_));
  const Interval stored = exactly(kernel_scales_->at(row_number));
  // Zero or an infinity is either what the scale rounds to, and then says nothing of the codes, or plain
  // wrong.
  if (!is_normal_fp32(stored)) return hull(scale, rounded(scale, round_scale_));
  if (scale_type_ == DType::F32) return stored;
  // A 16-bit scale was applied either as stored or before it was rounded, but in one way for the whole row.
  if (!is_normal_fp32(scale) || kernel_codes_ == nullptr || step_.relative > 0) return hull(scale, stored);
  const std::vector<double> codes = kernel_codes_->values(row_number * n_, n_);
  const auto misses = [&](Interval candidate) {
    const Interval inverse_scale = inverse(candidate);
    Index count = 0;
    for (Index i = 0; i < n_; ++i) {
      const Interval legal = code(z[row.begin + i], inverse_scale, qmax_);
      count += Index{codes[i] < round_code_(legal.lo)} + Index{codes[i] > round_code_(legal.hi)};
    }
    return count;
  };
  return misses(scale) < misses(stored) ? scale : stored;
}

Interval Quantiser::inverse(Interval scale) const {
  return widened({1 / scale.exact, 1 / scale.hi, 1 / scale.lo}, kCodeError + step_.relative);
}

}  // namespace kassay::norm
