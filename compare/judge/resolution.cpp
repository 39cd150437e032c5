#include "kassay/compare/judge/resolution.h"

#include <algorithm>

#include "kassay/reference/cases/random.h"

namespace kassay {
namespace {

constexpr Index kResolutionPiece = 512;
// Among so many elements one lies nearer to a rounding's edge than any interval is wide.
constexpr Index kEnoughElements = Index{1} << 17;
// The estimate is promised to within a factor of 2.
constexpr double kSlack = 1.9;

}  // namespace

Resolution::Resolution(const TensorType& type)
    : dtype_(type.dtype), stride_(std::clamp<Index>(element_count(type.shape) / kEnoughElements, 1, 64)) {}

void Resolution::add(const Expected& expected, Rounding mode) {
  const IntervalView view(expected.exact.data(), expected.lo.data(), expected.hi.data(),
                          std::ssize(expected.exact));
  const Format& format = format_of(dtype_);
  // Reciprocals, since a fold starts from 0: `lo` for shrinking and `hi` for growing.
  const auto sensitivity_at = [view, round = Rounder(dtype_, mode), up = mode == Rounding::Truncate ? 1 : 0.5,
                               max = format.bytes == 1 ? format.max : kInfinity](Index i) {
    const Interval x = view[i];
    const double size = std::fabs(x.exact);
    const double least = round(x.exact < 0 ? -x.hi : x.lo), most = round(x.exact < 0 ? -x.lo : x.hi);
    const double below = size - (least - (1 - up) * round.ulp(least * (1 - 0x1p-32)));
    const double above = most + up * round.ulp(most) - size;
    // Codes saturate, and a tie that is pushed outward passes as ties-away.
    return Interval{0, least > 0 && below >= 0 ? size / below : 0,
                    most < max && above > 0 ? size / above : 0};
  };
  for (Index first = 0; first < view.size(); first += kResolutionPiece) {
    if (stride_ > 1 && Random(0).below(expected.first + first, stride_) != 0) continue;
    const Interval most = fold({first, std::min(first + kResolutionPiece, view.size())}, sensitivity_at,
                               [](double a, double b) { return at_least(a, b); });
    shrinking_ = std::min(shrinking_, 1 / most.lo);
    growing_ = std::min(growing_, 1 / most.hi);
  }
}

void Resolution::add(const NoiseRows& rows, const NoiseFigures& figures, double share) {
  double count = 0, gain = 0, gain_square = 0;
  for (const NoiseRow* row : rows) {
    count += row->count;
    gain += row->gain * row->count;
    gain_square += row->gain_square / static_cast<double>(rows.size());
  }
  const double bias_limit = figures.bias_limit - figures.bias_margin * (1 - std::sqrt(share));
  const double room = at_least(figures.rms_limit * figures.rms_limit - figures.rms * figures.rms, 0);
  const double caught = std::min(bias_limit * count / gain, std::sqrt(room / gain_square));
  growing_ = at_most(growing_, caught);
  if (caught < 1) shrinking_ = at_most(shrinking_, caught);
}

void Resolution::merge(const Resolution& other) {
  growing_ = std::min(growing_, other.growing_);
  shrinking_ = std::min(shrinking_, other.shrinking_);
}

// One figure for both directions, which differ where few elements decide.
double Resolution::estimate() const {
  if (growing_ == kInfinity) return shrinking_;
  return std::clamp(std::sqrt(growing_ * shrinking_), growing_ / kSlack, growing_ * kSlack);
}

}  // namespace kassay
