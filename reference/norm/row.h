// The steps that RMSNorm ops share, also those fused into a collective. Each takes one or more whole rows.
#pragma once

#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay::norm {

// A place where a kernel may round to T. Under `mixed` and `stepwise` each element may be rounded or not.
class RoundingPoint {
 public:
  RoundingPoint(DType t, const Variant& variant, bool taken)
      : round_(variant.rounder(t)),
        optional_(t != DType::F32 && (variant.is("mixed") || variant.is("stepwise"))),
        certain_(t != DType::F32 && taken && !optional_) {}

  [[nodiscard]] bool certain() const { return certain_; }
  [[nodiscard]] bool possible() const { return certain_ || optional_; }

  void apply(IntervalRow& x) const { apply(x, {0, x.size()}); }
  void apply(IntervalRow& x, Span part) const {
    if (certain_) x.fill(part, [&x, round = round_](Index i) { return rounded(x[i], round); });
    if (optional_) x.fill(part, [&x, round = round_](Index i) { return hull(x[i], rounded(x[i], round)); });
  }

 private:
  Rounder round_;
  bool optional_, certain_;
};

// The relative and absolute error of one step that `stepwise` lets a kernel round to T; zero without it.
struct StepError {
  StepError(DType t, const Variant& variant);
  [[nodiscard]] Interval after(int steps, Interval x) const;

  double relative = 0, absolute = 0;
};

// y = v · r · (weight + weight_offset) + bias, with r = 1 / sqrt(mean(v²) + eps).
// Takes T, n, `weight` and `eps` from the problem, and `bias`, `weight_offset` and `head_dim` if it has them.
class Normaliser {
 public:
  // `round_norm`: v · r is rounded to T before the weight.
  Normaliser(const Problem& problem, const Variant& variant, bool round_norm = false);

  // v is as the kernel holds it, and may have special answers. y has the same size, and is another object.
  void apply(const IntervalRow& v, IntervalRow& y) const { apply(v.view(), v.view(), 0, y); }
  // r comes from `measured`. `first` is the flat index of v[0].
  void apply(IntervalView measured, IntervalView v, Index first, IntervalRow& y) const;

 private:
  [[nodiscard]] Interval sum_of_squares(IntervalView v, Span run) const;
  [[nodiscard]] Interval under_the_root(Interval squares) const;
  void weigh(IntervalView v, Span run, Index column, Interval r, double largest, IntervalRow& y) const;
  void special_run(IntervalView v, Span run, Index column, IntervalRow& y) const;

  Index width_;
  double divisor_, eps_inside_, eps_outside_ = 0, offset_, sum_error_, gain_error_;
  std::vector<double> gain_, bias_;
  bool ordinary_gains_;
  RoundingPoint normalised_;
  StepError step_;
  // For known bugs.
  std::vector<Index> left_out_;
  std::optional<Rounder> round_mean_;
};

// z = y · xscale; yscale = max(max|z| / qmax, scale_floor); q = z / yscale.
// Takes T, Q, n, `qmax`, `scale_floor` and the type of `yscale` from the problem, and `xscale` if it has one.
class Quantiser {
 public:
  // `outputs` are the oracle's. In a collective, rank 0's are used.
  Quantiser(const Problem& problem, const Variant& variant, const TensorMap& outputs);

  // Turns y into z.
  void smooth(IntervalRow& y) const;
  // Yields `yscale` and `q` for the rows from `first_row` on. Overwrites z.
  void expect(IntervalRow& z, Index first_row, const Sink& sink) const;

 private:
  [[nodiscard]] Interval largest(const IntervalRow& z, Span row) const;
  // Turns one row of z into codes, and gives its scale.
  Interval quantise_row(IntervalRow& z, Span row, Index row_number) const;
  [[nodiscard]] Interval applied_scale(const IntervalRow& z, Span row, Index row_number,
                                       Interval scale) const;
  [[nodiscard]] Interval inverse(Interval scale) const;

  Index n_;
  DType q_, scale_type_;
  double qmax_, divisor_, floor_;
  std::vector<double> xscale_;
  const Tensor *kernel_scales_, *kernel_codes_;
  Rounder round_scale_, round_code_;
  StepError step_;
  // For known bugs.
  Index measured_columns_;
  bool signed_maximum_, maximum_of_y_, maximum_carried_, inverse_stored_, divides_by_zero_;
};

// Declarations that go with the two classes, which implement them.
std::vector<Behaviour> normaliser_allowances();
std::vector<Behaviour> normaliser_bugs();
std::vector<Behaviour> quantiser_bugs(bool has_xscale);
Knob eps_parameter();
std::vector<Knob> quantiser_parameters();
// For Op::resolve: refuses a row that is empty or too long, and gives qmax its default if the op has one.
void resolve_row(Problem& problem);

}  // namespace kassay::norm
