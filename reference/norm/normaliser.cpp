#include <algorithm>

#include "kassay/reference/formats/codec.h"
#include "kassay/reference/norm/row.h"

namespace kassay::norm {
namespace {

// Up to here no order of the factors v, r and weight overflows fp32.
constexpr double kLargestGain = 0x1p60;

// The most additions that one square may pass through: a chain of 512, or a 32-lane wave on the whole row.
double sum_depth(Index width, const Variant& variant) {
  const Index depth = variant.is("long-sum") ? width : std::max<Index>(512, ceil_div(width, 32) + 5);
  return static_cast<double>(std::min(depth, width - 1));
}

// Whether a column reaches lane 0 when min(width, 256) lanes are halved by rounding down.
bool survives_halving(Index column, Index width) {
  const Index lanes = std::min<Index>(width, 256);
  Index lane = column % lanes;
  for (Index half = lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) lane -= half;
  }
  return lane == 0;
}

// The columns that a known bug leaves out of the sum of squares.
std::vector<Index> left_out(const Variant& variant, Index width, Index vector) {
  std::function<bool(Index)> is_left_out;
  if (variant.is("odd-lane-dropped")) is_left_out = [=](Index i) { return !survives_halving(i, width); };
  if (variant.is("tail-dropped")) is_left_out = [=](Index i) { return i >= width - width % vector; };
  if (variant.is("half-wave")) is_left_out = [](Index i) { return i % 64 >= 32; };
  if (variant.is("half-wave-of-vectors")) is_left_out = [=](Index i) { return i / vector % 64 >= 32; };
  std::vector<Index> columns;
  for (Index i = 0; is_left_out && i < width; ++i) {
    if (is_left_out(i)) columns.push_back(i);
  }
  return columns;
}

std::vector<double> weights(const Problem& problem, const Variant& variant) {
  const Tensor& weight = problem.input("weight");
  std::vector<double> values = weight.values();
  if (variant.is("weight-rounded"))
    std::ranges::transform(values, values.begin(), Rounder(problem.dtype("T")));
  if (variant.is("weight-read-as-t")) {
    std::vector<std::byte> bits(weight.size() * bytes_of(weight.dtype()));
    weight.read_bits(0, weight.size(), bits.data());
    decode(problem.dtype("T"), bits.data(), values);
  }
  return values;
}

Interval squares_of(IntervalView v, Span part) {
  const auto square_at = [v](Index i) {
    const Interval x = v[i];
    const double least = at_least(at_least(x.lo, -x.hi), 0), most = at_least(x.hi, -x.lo);
    return Interval{x.exact * x.exact, least * least, most * most};
  };
  return fold(part, square_at, std::plus());
}

// For a positive factor.
Interval scaled(Interval v, Interval r) {
  return {v.exact * r.exact, at_most(v.lo * r.lo, v.lo * r.hi), at_least(v.hi * r.lo, v.hi * r.hi)};
}

}  // namespace

Normaliser::Normaliser(const Problem& problem, const Variant& variant, bool round_norm)
    : width_(problem.parameters.has("head_dim") && !variant.is("heads-ignored")
                 ? problem.parameters.integer("head_dim")
                 : problem.dim("n")),
      divisor_(static_cast<double>(width_)),
      eps_inside_(problem.parameters.real("eps")),
      offset_(problem.parameters.has("weight_offset") ? problem.parameters.real("weight_offset") : 0),
      // The additions, each square, the division by n, eps as an fp32 number, and adding it.
      sum_error_(roundings(sum_depth(width_, variant) + 3) + kMathError),
      gain_(weights(problem, variant)),
      normalised_(problem.dtype("T"), variant, round_norm),
      step_(problem.dtype("T"), variant) {
  // Two 16-bit values multiply exactly, so there ties are real. An offset adds two roundings at most.
  const bool exact_product = normalised_.certain() && problem.dtype("weight") != DType::F32 && offset_ == 0;
  gain_error_ = exact_product ? 0 : roundings(offset_ == 0 ? 1 : 4) + step_.relative * (1 + 4 * kU);
  if (problem.has("bias")) bias_ = problem.input("bias").values();
  for (double& gain : gain_) gain += offset_;

  const Index vector = 16 / bytes_of(problem.dtype("T"));
  if (variant.is("divisor-n-minus-1")) divisor_ = std::max(divisor_ - 1, 1.0);
  if (variant.is("divisor-padded")) divisor_ = static_cast<double>(ceil_div(width_, vector) * vector);
  if (variant.is("sum-not-mean")) divisor_ = 1;
  if (variant.is("eps-ignored")) eps_inside_ = 0;
  if (variant.is("eps-outside-root")) std::swap(eps_inside_, eps_outside_);
  if (variant.is("mean-square-16-bit"))
    round_mean_.emplace(problem.dtype("T") == DType::F16 ? DType::F16 : DType::BF16);
  left_out_ = left_out(variant, width_, vector);
  if (variant.is("first-head-weight")) gain_.resize(width_);
  for (Index i = 0; std::ssize(gain_) < width_; ++i) gain_.push_back(gain_[i]);

  const auto ordinary = [](double x) { return std::fabs(x) <= kLargestGain; };
  ordinary_gains_ = std::ranges::all_of(gain_, ordinary) && std::ranges::all_of(bias_, ordinary);
}

void Normaliser::apply(IntervalView measured, IntervalView v, Index first, IntervalRow& y) const {
  for (Index begin = 0; begin < v.size(); begin += width_) {
    const Span run{begin, begin + width_};
    const Index column = (first + begin) % std::ssize(gain_);
    const Interval squares = sum_of_squares(measured, run);
    const Interval radicand = under_the_root(squares);
    const bool in_range = squares.hi * (1 + sum_error_) <= kF32Max && radicand.hi <= kF32Max &&
                          radicand.lo + eps_outside_ >= kF32MinNormal;
    if (!in_range || std::isnan(squares.exact)) {
      special_run(measured, run, column, y);
      continue;
    }
    const auto inverse_root = [this](double x) { return 1 / (std::sqrt(at_least(x, 0)) + eps_outside_); };
    const Interval r{inverse_root(radicand.exact), inverse_root(radicand.hi), inverse_root(radicand.lo)};
    // A root and a division, both approximate; the product with v; and √n, if it is applied apart.
    const Interval r_held = step_.after(2, widened(r, 2 * kMathError + 3 * kU));
    weigh(v, run, column, r_held, std::sqrt(squares.hi), y);
  }
}

Interval Normaliser::sum_of_squares(IntervalView v, Span run) const {
  Interval sum = squares_of(v, run);
  for (const Index column : left_out_) {
    const Interval square = squares_of(v, {run.begin + column, run.begin + column + 1});
    sum = {sum.exact - square.exact, sum.lo - square.lo, sum.hi - square.hi};
  }
  return sum;
}

Interval Normaliser::under_the_root(Interval squares) const {
  Interval mean = squares * (1 / divisor_);
  if (round_mean_) mean = rounded(widened(mean, sum_error_), *round_mean_);
  // Each square, and their mean, may underflow. Stepwise, those two, eps and the sum are rounded.
  return step_.after(4, widened(mean + exactly(eps_inside_), sum_error_, 2 * kF32MinNormal));
}

void Normaliser::weigh(IntervalView v, Span run, Index column, Interval r, double largest,
                       IntervalRow& y) const {
  const double* gain = gain_.data() + column;
  // Any factor or partial product may be flushed, and the remaining factors magnify the loss.
  const double flush = 2 * kF32MinNormal * (1 + r.hi) * (1 + largest);
  // t + t·weight, in place of t·(1 + weight), cancels.
  const double cancellation = 2 * kU * std::fabs(offset_) + step_.absolute;
  const auto weighted = [=, relative = gain_error_](Index i, Interval t) {
    const double g = gain[i - run.begin];
    const double lost = magnitude(v[i]) == 0 ? 0 : flush * (1 + std::fabs(g));
    return widened(t * g, relative, lost + cancellation * magnitude(t));
  };
  if (normalised_.possible()) {
    y.fill(run, [v, r](Index i) { return scaled(v[i], r); });
    normalised_.apply(y, run);
    y.fill(run, [&y, weighted](Index i) { return weighted(i, y[i]); });
  } else {
    y.fill(run, [v, r, weighted](Index i) { return weighted(i, scaled(v[i], r)); });
  }
  if (!bias_.empty()) {
    y.fill(run, [&y, run, bias = bias_.data() + column, step = step_](Index i) {
      const Interval product = widened(y[i], step.relative, step.absolute);
      return flushed(widened(product + flushed(exactly(bias[i - run.begin])), kU));
    });
  }
  for (Index i = 0; !ordinary_gains_ && i < width_; ++i) {
    const double size = std::fabs(gain[i]) + (bias_.empty() ? 0 : std::fabs(bias_[column + i]));
    if (!(size <= kLargestGain)) y.set(run.begin + i, std::isnan(size) ? kMustBeNaN : anything());
  }
}

// NaN spreads over the run. An infinity makes r zero, and so does the limit of 0 / 0 when eps is zero.
void Normaliser::special_run(IntervalView v, Span run, Index column, IntervalRow& y) const {
  bool has_nan = false, has_infinity = false, all_zero = true;
  for (Index i = run.begin; i < run.end; ++i) {
    has_nan = has_nan || std::isnan(v[i].lo);
    has_infinity = has_infinity || v[i].lo == kInfinity || v[i].hi == -kInfinity;
    all_zero = all_zero && magnitude(v[i]) == 0;
  }
  y.fill(run, [&](Index i) {
    if (has_nan || v[i].lo == kInfinity || v[i].hi == -kInfinity) return kMustBeNaN;
    const double bias = bias_.empty() ? 0 : bias_[column + i - run.begin];
    return (has_infinity || all_zero) && std::isfinite(bias) ? or_nan(flushed(exactly(bias))) : anything();
  });
}

}  // namespace kassay::norm
