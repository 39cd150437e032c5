#include "kassay/reference/norm/row.h"

#include <fmt/core.h>

#include "kassay/reference/support/input_error.h"

namespace kassay::norm {

StepError::StepError(DType t, const Variant& variant) {
  if (t == DType::F32 || !variant.is("stepwise")) return;
  const double ulps = variant.halves == Rounding::Truncate ? 1 : 0.5;
  relative = ulps * 2 * format_of(t).unit_roundoff();
  absolute = ulps * format_of(t).min_subnormal();
}

Interval StepError::after(int steps, Interval x) const {
  for (int i = 0; i < steps && relative > 0; ++i) x = widened(x, relative, absolute);
  return x;
}

std::vector<Behaviour> normaliser_allowances() {
  return {{"long-sum", "The squares of a row are added in one fp32 chain, however long the row is."},
          {"mixed", "Each element may take or skip each of the conventions' roundings."},
          {"stepwise", "Any step may be rounded to T, as in eager 16-bit code; sums stay in fp32."}};
}

std::vector<Behaviour> normaliser_bugs() {
  return {
      {"divisor-n-minus-1", "Matches if the sum of squares is divided by n - 1, not n."},
      {"divisor-padded", "Matches if the divisor is n rounded up to whole 16-byte vectors."},

      {"weight-rounded", "Matches if an f32 weight is first rounded to T."},
      {"weight-read-as-t", "Matches if the bytes of an f32 weight are read as T."},
      {"sum-not-mean", "Matches if the sum of squares is not divided by n."},
      {"eps-ignored", "Matches if eps is left out."},
      {"eps-outside-root", "Matches if eps is added outside the square root."},
      {"mean-square-16-bit", "Matches if the mean square is kept in 16 bits."},
      {"odd-lane-dropped", "Matches if a halving tree drops the odd lane from the sum of squares."},
      {"tail-dropped",
       "Matches if the columns after the last whole 16 bytes are left out of the sum of squares."},
      {"half-wave", "Matches if a reduction covers 32 lanes of a 64-lane wave, with one element to a lane."},
      {"half-wave-of-vectors",
       "Matches if a reduction covers 32 lanes of a 64-lane wave, with 16 bytes to a lane."}};
}

std::vector<Behaviour> quantiser_bugs(bool has_xscale) {
  std::vector<Behaviour> bugs{
      {"qmax-128", "Matches if the scale is max|z| / 128, not max|z| / qmax."},

      {"signed-maximum", "Matches if the scale comes from max z, not max|z|."},
      {"maximum-without-tail", "Matches if the columns after the last whole 8 are left out of max|z|."},
      {"maximum-carried-over", "Matches if max|z| is not reset from one row to the next."},
      {"inverse-scale", "Matches if yscale holds the reciprocal of the scale."},
      {"zero-row-divided", "Matches if an all-zero row is divided by its scale of zero."}};
  if (has_xscale) {
    bugs.push_back({"xscale-divided", "Matches if y is divided by xscale, not multiplied."});
    bugs.push_back({"maximum-before-xscale", "Matches if the scale comes from max|y|, before xscale."});
  }

  return bugs;
}

Knob eps_parameter() {
  return required(real_knob("eps", "1e-5", "Added to the mean square, inside the root.", 0, 1e30));
}

std::vector<Knob> quantiser_parameters() {
  return {real_knob("qmax", "", "The code of a row's largest value; by default the largest of Q.", 1, 57344),
          real_knob("scale_floor", "0", "The least scale. A floor f on max|z| is f / qmax.", 0, 1e30)};
}

void resolve_row(Problem& problem) {
  // An oracle holds a few rows on each thread.
  constexpr Index kLongestRow = Index{1} << 20;
  if (const Index n = problem.dim("n"); n < 1 || n > kLongestRow) {
    throw InputError(fmt::format("x has rows of {} elements, but a norm takes from 1 to {}", n, kLongestRow));
  }
  if (!problem.slots.contains("Q")) return;
  const Format& q = format_of(problem.dtype("Q"));
  if (!problem.parameters.has("qmax")) problem.parameters.set("qmax", q.max);
  if (problem.parameters.real("qmax") > q.max) {
    throw InputError(
        fmt::format("qmax is {}, but {} ends at {}", problem.parameters.word("qmax"), q.name, q.max));
  }
}

}  // namespace kassay::norm
