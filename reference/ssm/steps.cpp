#include "kassay/reference/ssm/steps.h"

#include "kassay/reference/error/arithmetic.h"

namespace kassay::ssm {

StepSizes::StepSizes(const Scene<Taps>& scene, Softplus spelling)
    : tap_(scene.taps),
      dt_(scene.problem.input("dt")),
      a_(scene.problem.input("A").values()),
      bias_(scene.problem.has("dt_bias") ? scene.problem.input("dt_bias").values()
                                         : std::vector<double>(a_.size())),
      min_(round_to(DType::F32, scene.problem.parameters.real("dt_min"))),
      max_(round_to(DType::F32, scene.problem.parameters.real("dt_max"))),
      has_softplus_(scene.problem.parameters.flag("softplus")),
      spelling_(spelling) {}

Value StepSizes::of(const Value& dt, Index head) const {
  const Value v = add(dt, bias_[head], Grouping::AsWritten);
  const Value unlimited = has_softplus_ ? tap_.softplus(softplus(v, spelling_), v) : v;
  Value d = clamp(tap_.step(unlimited, head), min_, max_);
  if (v.ordinary()) return d;
  // The clamp's min and max drop a NaN in some languages and keep it in others.
  return d.replaced([&](Index i, Interval plain) { return is_ordinary(v[i]) ? plain : kAnyValue; });
}

Value StepSizes::at(Span tokens, Index head) const {
  std::vector<double> dt;
  for (Index t = tokens.begin; t < tokens.end; ++t) dt.push_back(dt_.at(t * std::ssize(a_) + head));
  return of(Value::given(dt, {1, std::ssize(dt)}), head);
}

}  // namespace kassay::ssm
