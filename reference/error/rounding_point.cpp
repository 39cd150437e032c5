#include "kassay/reference/error/rounding_point.h"

#include "kassay/reference/error/elementwise.h"

namespace kassay {
namespace {

// In steps of the type.
double largest_error(Rounding mode) { return mode == Rounding::Truncate ? 1 : 0.5; }

}  // namespace

double RoundingPoint::relative_error() const {
  return rounds_ == Rounds::Skipped ? 0 : largest_error(mode_) * 2 * format_of(type_).unit_roundoff();
}

double RoundingPoint::absolute_error() const {
  return rounds_ == Rounds::Skipped ? 0 : largest_error(mode_) * format_of(type_).min_subnormal();
}

Value RoundingPoint::operator()(Value x, int times) const {
  if (rounds_ == Rounds::Skipped) return x;
  return rounds_ == Rounds::Blind ? blind(x, times) : on_grid(x);
}

Value RoundingPoint::on_grid(const Value& x) const {
  const Rounder round = rounder();
  if (rounds_ == Rounds::Taken && x.exact() && !x.has_noise()) {
    Fields centres(1, x.size());
    fill_values(0, {centres[0], static_cast<std::size_t>(x.size())},
                [round, centre = x.centres()](Index i) { return round(centre[i]); });
    return Value::given(std::move(centres), x.extent());
  }
  Value bounds = rounds_ == Rounds::Taken
                     ? x.replaced([round](Index, Interval v) { return rounded(v, round); })
                     : x.replaced([round](Index, Interval v) { return hull(v, rounded(v, round)); });
  if (!x.has_noise()) return bounds;
  const double bias = mode_ == Rounding::Truncate ? 1 : 0;
  return bounds.with_noise([=, before = Ranges(x), after = Ranges(bounds), noises = Noises(x)](Index i) {
    const Noise old = noises[i];
    const double centre = before[i].exact, step = round.ulp(centre), error = round(centre) - centre;
    // Uniform over a step; or, where the noise is too small to spread it, the error of the centre. Its sign
    // depends on the value alone, so that a sum sees equal values err together.
    const double fresh = std::copysign(std::sqrt(at_least(step * step / 12, error * error)), error);
    const double moved = std::fabs(after[i].exact - centre);
    const double unknown = after[i].lo == after[i].hi ? 0 : 1;
    return Noise{unknown * old.own, unknown * merged(old.shared, fresh),
                 unknown * (old.drift + moved + bias * step)};
  });
}

Value RoundingPoint::blind(const Value& x, int times) const {
  const double relative = std::pow(1 + relative_error(), times) - 1;
  const double absolute = times * absolute_error() * (1 + relative);
  Value bounds = x.replaced([=](Index, Interval v) {
    // A rounding keeps the sign, and so keeps a zero. It leaves an infinity as it is.
    const Interval wide = widened(v, relative, absolute);
    const double lo = v.lo >= 0 ? at_least(wide.lo, 0) : wide.lo,
                 hi = v.hi <= 0 ? at_most(wide.hi, 0) : wide.hi;
    return Interval{v.exact, v.lo == kInfinity ? v.lo : lo, v.hi == -kInfinity ? v.hi : hi};
  });
  if (!x.has_noise()) return bounds;
  const double u = relative_error(), tiny = absolute_error(), bias = mode_ == Rounding::Truncate ? 1 : 0;
  return bounds.with_noise([=, round = rounder(), centres = x.centres(), noises = Noises(x)](Index i) {
    constexpr double kOffTheGrid = 1.37;  // any factor that gives the rounding error a sign
    const Noise old = noises[i];
    const double v = centres[i], scaled = kOffTheGrid * v;
    const double variance = times * (kRoundingVariance * u * u * v * v + (v == 0 ? 0 : tiny * tiny / 3));
    // What underflows is lost, and always in one direction.
    const double lost = std::fabs(v) < times * tiny ? std::fabs(v) : 0;
    return Noise{old.own, merged(old.shared, std::copysign(std::sqrt(variance), round(scaled) - scaled)),
                 old.drift + lost + bias * (relative * std::fabs(v) + absolute)};
  });
}

Value given_stored(const Value& x, std::span<const double> stored, DType type, Rounding mode,
                   bool reads_back) {
  const double steps = reads_back ? 0 : largest_error(mode);
  return x.without_noise().replaced([=, round = Rounder(type, mode)](Index i, Interval v) {
    const bool telling =
        std::fabs(v.exact + stored[i]) < kInfinity && round(v.lo) <= stored[i] && stored[i] <= round(v.hi);
    const double centre = telling ? stored[i] : 0, reach = telling ? steps * round.ulp(centre) : kInfinity;
    const auto limit = [=](double end) { return at_most(at_least(end, centre - reach), centre + reach); };
    return flushed({limit(v.exact), limit(v.lo), limit(v.hi)});
  });
}

}  // namespace kassay
