#include "kassay/reference/ssm/steps.h"

#include "kassay/reference/ssm/errors.h"

namespace kassay::ssm {

StepSizes::StepSizes(const Problem& problem, const Variant& variant, bool plain_log)
    : dt_(&problem.input("dt")),
      a_(problem.input("A").values()),
      bias_(problem.has("dt_bias") ? problem.input("dt_bias").values() : std::vector<double>(a_.size())),
      min_(round_to(DType::F32, problem.parameters.real("dt_min"))),
      max_(round_to(DType::F32, problem.parameters.real("dt_max"))),
      softplus_(problem.parameters.flag("softplus")),
      plain_log_(plain_log),
      late_bias_(variant.is("bias-after-softplus")),
      unlimited_(variant.is("limits-ignored")),
      overflows_(softplus_ && variant.is("no-cut-over")) {
  if (variant.is("unit-step") && !softplus_) min_ = max_ = 1;
}

Interval StepSizes::softplus(Interval v) const {
  constexpr double kFastLogNearOne = 0x1.9p-22;  // __logf from 0.5 to 2 (CUDA manual: 2^-21.41)
  const double small = std::exp(-std::fabs(v.exact));
  const double d = at_least(v.exact, 0) + std::log1p(small);
  const double slope = (v.exact < 0 ? small : 1) / (1 + small);
  // An error of v or a relative one of exp(v) passes through the slope. __logf has 3 ULP; a cut-over to d = v
  // from 15 on loses less than u.
  const double radius = slope * (radius_of(v) + exp_error(v.exact));
  const Interval result = in_fp32(around(d, radius), ulps(3) + kU);
  // Rounding 1 + exp(v) costs u, however small d is.
  return plain_log_ ? widened(result, 0, kU + kFastLogNearOne) : result;
}

Interval StepSizes::of(double dt, Index head) const {
  const auto biased = [&](Interval v) { return in_fp32(v + flushed(exactly(bias_[head]))); };
  Interval d = flushed(exactly(dt));
  if (!late_bias_) d = biased(d);
  if (overflows_ && std::exp(d.exact) > kF32Max) return exactly(max_);
  if (softplus_) d = softplus(d);
  if (late_bias_) d = biased(d);
  if (!(magnitude(d) <= kF32Max && std::isfinite(d.exact))) return {kNaN, kNaN, kNaN};
  if (unlimited_) return d;
  const auto limited = [&](double x) { return at_most(at_least(x, min_), max_); };
  return {limited(d.exact), limited(d.lo), limited(d.hi)};
}

}  // namespace kassay::ssm
