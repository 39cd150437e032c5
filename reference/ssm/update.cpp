// One token: S' = exp(A·d)·S + d·B·xᵀ and y = (Cᵀ·S' + D·x)·silu(z).
#include "kassay/reference/ssm/algebra.h"
#include "kassay/reference/ssm/batch.h"
#include "kassay/reference/ssm/errors.h"
#include "kassay/reference/ssm/oracles.h"
#include "kassay/reference/ssm/readout.h"
#include "kassay/reference/ssm/steps.h"

namespace kassay::ssm {
namespace {

class Update {
 public:
  Update(const Problem& problem, const Variant& variant)
      : problem_(problem),
        variant_(variant),
        steps_(problem, variant, !variant.is("round-once")),
        readout_(problem, variant),
        layout_(problem, variant),
        slots_(slots_of(problem)),
        heads_(problem.dim("H")) {}

  [[nodiscard]] Index blocks() const { return std::ssize(slots_) * heads_; }

  void expect(Index block, const Sink& sink) const {
    const Index b = block / heads_, head = block % heads_, group = group_of(problem_, variant_, head);
    const Matrix x = read_rows(problem_.input("x"), {b, b + 1}, head);
    if (slots_[b] < 0) return sink(IntervalRow(x.size()).as("y", block * x.size()));

    const Index index = slots_[b] * heads_ + head;
    const Matrix before = layout_.read(problem_.input("state"), index);
    Uncertain state = advance(before, read_rows(problem_.input("B"), {b, b + 1}, group), x,
                              steps_.at(b, head), steps_.a(head));
    layout_.expect("state_out", index, state, sink);

    if (variant_.is("stale-state")) state = Uncertain::stored(before);
    if (variant_.is("round-state")) {
      state = Uncertain::from(before.rows(), before.cols(),
                              [&, round = variant_.rounder(problem_.dtype("state_out"))](Index n, Index p) {
                                return rounded(around(state.exact(n, p), state.radius(n, p)), round);
                              });
    }
    const Uncertain sum = product(Uncertain::stored(read_rows(problem_.input("C"), {b, b + 1}, group)), state,
                                  before.rows() + 1, DType::F32);
    readout_.expect({b, head, row_of(x, 0), row_of(sum.exact, 0), row_of(sum.radius, 0)}, sink);
  }

 private:
  static Uncertain advance(const Matrix& state, const Matrix& b, const Matrix& x, Interval d, double a) {
    if (!std::isfinite(a * d.exact))
      return {Matrix::Zero(state.rows(), state.cols()),
              Matrix::Constant(state.rows(), state.cols(), kInfinity)};
    const Interval exponent = in_fp32(d * a, 2 * kU);  // A may have been scaled by log2(e).
    const Interval factor = in_fp32({std::exp(exponent.exact), std::exp(exponent.lo), std::exp(exponent.hi)},
                                    exp_error(exponent.exact) + kU);
    const double factor_error = factor.hi <= kF32Max ? radius_of(factor) : kInfinity;
    const double step_error = radius_of(d) + roundings(2) * magnitude(d);  // two products, in any order
    // Any of the three factors, or the product of two, may be flushed.
    const double flush = 4 * kF32MinNormal * (1 + magnitude(d));
    return Uncertain::from(state.rows(), state.cols(), [&, factor, d](Index n, Index p) {
      const double old = std::fabs(state(n, p)), term = b(n) * x(p);
      const double value = factor.exact * state(n, p) + d.exact * term;
      const double radius =
          factor_error * old + step_error * std::fabs(term) + flush * (1 + std::fabs(b(n)) + std::fabs(x(p)));
      return around(value, radius + kU * (std::fabs(value) + radius));
    });
  }

  const Problem& problem_;
  const Variant& variant_;
  StepSizes steps_;
  Readout readout_;
  StateLayout layout_;
  std::vector<Index> slots_;
  Index heads_;
};

}  // namespace

Oracle update_oracle(const Problem& problem, const Variant& variant) {
  return as_oracle(Update(problem, variant));
}

}  // namespace kassay::ssm
