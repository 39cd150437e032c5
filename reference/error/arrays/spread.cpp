#include "kassay/reference/error/arrays/spread.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <vector>

#include "kassay/reference/error/elementwise.h"

namespace kassay::arrays {
namespace {

// A quarter of a step of bf16.
constexpr int kBinShift = 52 - 9;
// So far to each side, a cluster that is too narrow for its errors to average out has thinned to nothing.
constexpr std::uint64_t kSurroundings = 6;

// Leaves out the last bits, which depend on the order of our own sums.
std::uint64_t hash_of(std::uint64_t magnitude) {
  return ((magnitude + (1U << 19)) >> 20) * 0x9E3779B97F4A7C15 >> 40;
}

Value cut_to(const Value& x, double deviations) {
  return x.replaced([deviations, noises = Noises(x)](Index i, Interval v) {
    const double reach = deviations * std::sqrt(noises[i].variance()) + noises[i].drift;
    const Interval cut = flushed(around(v.exact, reach));
    return pick(every(is_ordinary(v), reach < kInfinity),
                {v.exact, at_least(v.lo, at_most(cut.lo, v.hi)), at_most(v.hi, at_least(cut.hi, v.lo))}, v);
  });
}

}  // namespace

Value settled(const Value& x) {
  if (!x.has_noise()) return x;
  Value bounds = cut_to(x, kReach);
  const auto fits = [after = Ranges(bounds), noises = Noises(x)](Index i) {
    const double most = radius(after[i]);
    return every(is_ordinary(after[i]), noises[i].variance() <= most * most, noises[i].drift <= most);
  };
  if (count_where(x.size(), fits) == x.size()) return bounds;
  return bounds.with_noise([after = Ranges(bounds), noises = Noises(x)](Index i) {
    const Noise old = noises[i];
    const double most = largest_drift(after[i]), variance = old.variance();
    const double share = pick(variance > most * most, most * most / variance, 1);
    return pick(every(is_ordinary(after[i]), variance + old.drift < kInfinity),
                Noise{old.own * share, old.shared * std::sqrt(share), at_most(old.drift, most)},
                Noise{.drift = most});
  });
}

Value likely(const Value& x) { return x.has_noise() ? cut_to(x, 3).without_noise() : x; }

Value all_shared(const Value& x) {
  if (!x.has_noise()) return x;
  return x.with_noise([noises = Noises(x)](Index i) {
    return Noise{0, std::copysign(std::sqrt(noises[i].variance()), noises[i].shared), noises[i].drift};
  });
}

Value repeats(const Value& x) {
  const auto [rows, n] = x.extent();
  const std::uint64_t slots =
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<Index>(16 * n, 1 << 14, 1 << 22)));
  thread_local std::vector<std::uint32_t> tables;  // all zeros between calls
  tables.resize(std::max<std::size_t>(tables.size(), 2 * slots));
  std::uint32_t *bins = tables.data(), *equal = bins + slots;
  const std::uint64_t mask = slots - 1;
  Fields counts(1, x.size());
  for (Index row = 0; row < rows; ++row) {
    const auto for_each = [&, n = n](auto visit) {
      for (Index i = row * n; i < (row + 1) * n; ++i) {
        const auto magnitude = std::bit_cast<std::uint64_t>(std::fabs(x.centres()[i]));
        visit(i, magnitude >> kBinShift, hash_of(magnitude) & mask);
      }
    };
    for_each([&](Index, std::uint64_t bin, std::uint64_t slot) {
      ++bins[bin & mask];
      ++equal[slot];
    });
    for_each([&](Index i, std::uint64_t bin, std::uint64_t slot) {
      // A smooth crowd averages out. What stands above its surroundings by more than chance does not.
      const double around = (bins[(bin - kSurroundings) & mask] + bins[(bin + kSurroundings) & mask]) / 2.0;
      counts[0][i] = at_least(bins[bin & mask] - around - 4 * std::sqrt(around) - 1, equal[slot]);
    });
    for_each([&](Index, std::uint64_t bin, std::uint64_t slot) { bins[bin & mask] = equal[slot] = 0; });
  }
  return {x.extent(), std::move(counts), true};
}

Value in_any_order(const Value& x) {
  const auto excess = [centres = x.centres()](Index i) {
    return std::fabs(centres[i]) < kF32MinNormal ? centres[i] : 0;
  };
  if (count_where(x.size(), [excess](Index i) { return excess(i) != 0; }) == 0) return x;
  Value wide = x.replaced([excess](Index i, Interval v) {
    return Interval{v.exact, v.lo + at_most(excess(i), 0), v.hi + at_least(excess(i), 0)};
  });
  if (!x.has_noise()) return wide;
  return wide.with_noise([excess, noises = Noises(x)](Index i) {
    return Noise{noises[i].own, noises[i].shared, noises[i].drift + std::fabs(excess(i))};
  });
}

Value correlated(const Value& result, Operation operation, const Value& a, const Value& b) {
  if (!a.has_noise() || !b.has_noise()) return result;
  // slopes_at(x, y) is the product of the two derivatives. The product of two such errors has a mean.
  const auto with = [&](auto slopes_at, double mean) {
    return result.with_noise([=, xs = a.centres(), ys = b.centres(), p = Noises(a), q = Noises(b),
                              noises = Noises(result)](Index i) {
      const double both = std::sqrt(p[i].variance() * q[i].variance());
      const double cross = 2 * std::fabs(slopes_at(xs[i], ys[i])) * both;
      const Noise old = noises[i];
      const double growth = pick(old.variance() > 0, 1 + cross / old.variance(), 1);
      return Noise{old.own * growth, old.shared * std::sqrt(growth), old.drift + mean * both};
    });
  };
  if (operation == Operation::Add) return with([](double, double) { return 1.0; }, 0);
  if (operation == Operation::Multiply) return with(std::multiplies(), 1);
  return with([](double x, double y) { return x / (y * y * y); }, 0);
}

}  // namespace kassay::arrays
