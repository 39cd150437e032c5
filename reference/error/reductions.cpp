#include "kassay/reference/error/reductions.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "kassay/reference/error/arithmetic.h"
#include "kassay/reference/error/elementwise.h"

namespace kassay {
namespace {

// The division by n, or the product with a rounded 1/n.
constexpr double kMeanError = kMathError;

// Combines term_at(0) to term_at(count - 1), starting from zero. The order is fixed, whatever the width of
// the vectors.
template <class TermAt, class Combine>
double reduce(Index count, TermAt term_at, Combine combine) {
  return vector_loop([=] {
    constexpr Index kLanes = 32;
    std::array<double, kLanes> lanes{};
    Index first = 0;
    for (; first + kLanes <= count; first += kLanes) {
      for (Index lane = 0; lane < kLanes; ++lane) lanes[lane] = combine(lanes[lane], term_at(first + lane));
    }
    for (Index lane = 0; first + lane < count; ++lane)
      lanes[lane] = combine(lanes[lane], term_at(first + lane));
    for (Index half = kLanes / 2; half > 0; half /= 2) {
      for (Index lane = 0; lane < half; ++lane) lanes[lane] = combine(lanes[lane], lanes[lane + half]);
    }
    return lanes[0];
  });
}

template <class TermAt>
double total(Index count, TermAt term_at) {
  return reduce(count, term_at, std::plus());
}

// Combines of_size(|x|) over one row, at the centres and at both ends.
template <class OfSize, class Combine>
Interval over_sizes(const Value& x, Index row, OfSize of_size, Combine combine) {
  const Index n = x.extent().columns;
  const Ranges v(x, row * n);
  const double centre = reduce(
      n, [=](Index i) { return of_size(std::fabs(v.centre[i])); }, combine);
  if (x.exact()) return exactly(centre);
  const auto least = [=](Index i) { return of_size(at_least(at_least(v.lo[i], -v.hi[i]), 0)); };
  const auto most = [=](Index i) { return of_size(at_least(v.hi[i], -v.lo[i])); };
  return {centre, reduce(n, least, combine), reduce(n, most, combine)};
}

// Which states the elements of a row have.
class RowStates {
 public:
  RowStates(const Value& x, Index row) {
    const Index n = x.extent().columns;
    for (Index i = row * n; !x.ordinary() && i < (row + 1) * n; ++i) {
      const State state = state_of(x[i]);
      seen_ |= state == State::Ordinary ? 0 : 1U << static_cast<unsigned>(state);
      up_ = up_ || x[i].lo == kInfinity;
      down_ = down_ || x[i].hi == -kInfinity;
    }
  }

  [[nodiscard]] bool ordinary() const { return seen_ == 0; }
  [[nodiscard]] bool has(State state) const { return (seen_ >> static_cast<unsigned>(state) & 1) != 0; }
  [[nodiscard]] bool gave_up() const { return has(State::Unjudged) || has(State::Overflows); }

  // A compensated or rescaled sum turns an infinity into NaN.
  [[nodiscard]] Interval sum(bool of_squares) const {
    if (has(State::NaN) || (up_ && down_ && !of_squares)) return kMustBeNaN;
    if (up_ || down_) return or_nan(exactly(up_ || of_squares ? kInfinity : -kInfinity));
    return gave_up() ? unjudged() : kAnyValue;
  }

 private:
  unsigned seen_ = 0;
  bool up_ = false, down_ = false;
};

// Of `factor` times the sum of each row. `error` is the fp32 error, relative to the terms' magnitudes.
Value with_sum_noise(const Value& result, const Value& terms, double factor, double error) {
  const Index n = terms.extent().columns;
  return result.with_noise([&, all = Noises(terms), centres = terms.centres()](Index row) {
    const auto over_row = [&](auto term_at) {
      return total(n, [=](Index i) { return term_at(row * n + i); });
    };
    const double shared = over_row([all](Index i) { return all[i].shared; });
    // Shared deviations that cancel here may not in the kernel, so they never lower the variance.
    const double own = at_least(over_row([all](Index i) { return all[i].variance(); }) - shared * shared,
                                over_row([all](Index i) { return all[i].own; }));
    const double drift = over_row([=](Index i) { return all[i].drift + error * std::fabs(centres[i]); });
    return Noise{factor * factor * own, factor * shared, factor * drift};
  });
}

Value scaled_sum(const Value& x, Depth depth, double factor, double scaling_error) {
  const auto [rows, n] = x.extent();
  const double error = roundings(static_cast<double>(depth.additions));
  const Value bounds = Value::of({rows, 1}, [&, n = n](Index row) {
    if (const RowStates states(x, row); !states.ordinary()) return states.sum(false);
    const Ranges v(x, row * n);
    const auto sum_of = [n](const double* terms) { return total(n, [terms](Index i) { return terms[i]; }); };
    const Interval exact{sum_of(v.centre), sum_of(v.lo), sum_of(v.hi)};
    const double size = total(n, [v](Index i) { return magnitude(v[i]); });
    if (size * (1 + error) > kF32Max) return unjudged(exact.exact * factor);
    // Each partial sum may be flushed.
    const double lost = at_most(static_cast<double>(n - 1) * kF32MinNormal, size);
    return in_fp32(widened(exact, 0, error * size + lost) * factor, scaling_error);
  });
  return x.has_noise() ? with_sum_noise(bounds, x, factor, error + scaling_error) : bounds;
}

// The largest error of adding the squares of x in 1 to 16 fp32 chains. With more chains none is long.
double error_of_chains(const double* x, Index n, double exact) {
  constexpr Index kMostChains = 16;
  double largest = 0;
  for (Index chains = 1; chains <= kMostChains; chains *= 2) {
    std::array<float, kMostChains> forward{}, backward{};
    for (Index i = 0; i < n; ++i) {
      forward[i & (chains - 1)] += static_cast<float>(x[i] * x[i]);
      backward[i & (chains - 1)] += static_cast<float>(x[n - 1 - i] * x[n - 1 - i]);
    }
    for (const auto& sums : {forward, backward})
      largest = at_least(largest, std::fabs(std::accumulate(sums.begin(), sums.end(), 0.0) - exact));
  }
  return largest;
}

double error_of_squares(Depth depth) {
  return roundings(static_cast<double>(depth.additions + 1)) + kMeanError;
}

}  // namespace

Depth Depth::any_order(Index terms) { return {std::max<Index>(terms - 1, 0)}; }

Depth Depth::parallel(Index terms) {
  return {std::min(std::max<Index>(512, ceil_div(terms, 32) + 5), any_order(terms).additions)};
}

Value sum(const Value& x, Depth depth) { return scaled_sum(x, depth, 1, 0); }

Value mean(const Value& x, Depth depth) {
  return scaled_sum(x, depth, 1 / static_cast<double>(x.extent().columns), kMeanError);
}

Value mean_square(const Value& x, Depth depth) {
  const Index n = x.extent().columns;
  const double factor = 1 / static_cast<double>(n);
  const double worst = error_of_squares(depth),
               usual = depth.in_turn ? error_of_squares(Depth::parallel(n)) : worst;
  const Value bounds = Value::of({x.extent().rows, 1}, [&](Index row) {
    if (const RowStates states(x, row); !states.ordinary()) return states.sum(true);
    const Interval squares = over_sizes(
        x, row, [](double size) { return size * size; }, std::plus());
    if (squares.hi * (1 + worst) > kF32Max) return unjudged(squares.exact * factor);
    // Twice what is seen, for chains that start elsewhere.
    const double seen = usual < worst && squares.exact > 0
                            ? 2 * error_of_chains(x.centres() + row * n, n, squares.exact) / squares.exact
                            : 0;
    const double error = at_most(usual + seen, worst);
    // Each square may be flushed, and so may their mean.
    const Interval held = widened(squares * factor, error, 2 * kF32MinNormal);
    return Interval{held.exact, at_least(held.lo, 0), held.hi};
  });
  return x.has_noise() ? with_sum_noise(bounds, square(x), factor, worst) : bounds;
}

Value max_abs(const Value& x) {
  const auto [rows, n] = x.extent();
  Value bounds = Value::of({rows, 1}, [&](Index row) {
    if (const RowStates states(x, row); !states.ordinary())
      return states.gave_up() && !states.has(State::NaN) ? unjudged() : kAnyValue;
    return over_sizes(
        x, row, [](double size) { return size; }, [](double a, double b) { return at_least(a, b); });
  });
  if (!x.has_noise()) return bounds;
  return bounds.with_noise([&, n = n](Index row) {
    // Of k candidates the one that errs highest wins, which raises the mean by at most σ·√(2 ln k).
    Noise worst;
    double candidates = 0;
    for (Index i = row * n; i < (row + 1) * n; ++i) {
      if (!(magnitude(x[i]) >= bounds[row].lo)) continue;
      ++candidates;
      worst = {at_least(worst.own, x.noise(i).variance()), 0, at_least(worst.drift, x.noise(i).drift)};
    }
    return Noise{worst.own, 0, worst.drift + std::sqrt(2 * std::log(at_least(candidates, 1)) * worst.own)};
  });
}

}  // namespace kassay
