#include "kassay/reference/error/arrays/choices.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "kassay/reference/error/arrays/spread.h"
#include "kassay/reference/error/elementwise.h"

namespace kassay::arrays {
namespace {

// The noise of the largest of some elements, gathered from those that may be it.
class Contest {
 public:
  Contest(double top, Noise of_top)
      : top_(top), leader_(of_top), sigma_(std::sqrt(of_top.variance())), drift_(of_top.drift) {}

  void add_rival(double centre, Noise noise) {
    const double gap = at_least(top_ - centre - noise.drift - leader_.drift, 0);
    const double spread = std::sqrt(noise.variance()) + std::sqrt(leader_.variance());
    sigma_ = at_least(sigma_, std::sqrt(noise.variance()) - gap / kReach);
    drift_ = at_least(drift_, noise.drift - (top_ - centre));
    if (gap < 4 * spread) rivals_ += std::exp(-gap * gap / (2 * spread * spread));
  }

  // Of k candidates the one that errs highest wins, which raises the mean by at most σ·√(2 ln k).
  [[nodiscard]] Noise noise() const {
    const double bias = rivals_ > 0 ? sigma_ * std::sqrt(2 * std::log1p(rivals_)) : 0;
    return {at_least(sigma_ * sigma_ - leader_.shared * leader_.shared, 0), leader_.shared, drift_ + bias};
  }

 private:
  double top_;
  Noise leader_;
  double sigma_, drift_, rivals_ = 0;
};

// As a sort sees it.
Interval sort_key(Interval x) {
  constexpr double kNaNKey = kInfinity, kInfinityKey = format_of(DType::F64).max;
  if (std::isnan(x.lo)) return exactly(kNaNKey);
  const Interval key{at_most(x.exact, kInfinityKey), at_most(x.lo, kInfinityKey),
                     at_most(x.hi, kInfinityKey)};
  return std::isnan(x.exact) ? Interval{key.hi, key.lo, kNaNKey} : key;
}

// One row, ordered by its centres and by both ends.
class RankedRow {
 public:
  RankedRow(const Value& x, Index row, Index count) : order_(x.extent().columns) {
    for (Index i = 0; i < std::ssize(order_); ++i) keys_.push_back(sort_key(x[row * std::ssize(order_) + i]));
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::partial_sort(order_, order_.begin() + count, [&](Index a, Index b) {
      return keys_[a].exact > keys_[b].exact || (keys_[a].exact == keys_[b].exact && a < b);
    });
    for (const Interval& key : keys_) {
      lows_.push_back(key.lo);
      highs_.push_back(key.hi);
    }
    for (auto* ends : {&lows_, &highs_})
      std::ranges::partial_sort(*ends, ends->begin() + count, std::greater());
  }

  [[nodiscard]] Index at(Index rank) const { return order_[rank]; }
  [[nodiscard]] Interval value(Index rank) const {
    return {keys_[at(rank)].exact, lows_[rank], highs_[rank]};
  }

  // Whether element `i` may come before element `j`.
  [[nodiscard]] bool may_precede(Index i, Index j, bool ties_by_index) const {
    return keys_[i].hi > keys_[j].lo || (keys_[i].hi == keys_[j].lo && (!ties_by_index || i < j));
  }

  [[nodiscard]] bool may_have_rank(Index i, Index rank, const Ranking& ranking) const {
    if (i == at(rank)) return true;
    if (ranking.any_order) return keys_[i].hi >= lows_[ranking.count - 1];
    return keys_[i].hi >= lows_[rank] && keys_[i].lo <= highs_[rank] &&
           may_precede(i, at(rank), ranking.ties_by_index) && may_precede(at(rank), i, false) &&
           (keys_[i].lo < keys_[i].hi || keys_[at(rank)].lo < keys_[at(rank)].hi || !ranking.ties_by_index);
  }

  // Whether some values inside the intervals put `chosen` first, in that order.
  [[nodiscard]] bool allows(std::span<const double> chosen, const Ranking& ranking) const {
    const Index n = std::ssize(keys_);
    std::vector<bool> used(n);
    Index weakest = -1;  // of those so far, the one that can reach least high
    for (const double position : chosen) {
      if (!(position >= 0 && position < static_cast<double>(n)) || used[static_cast<Index>(position)])
        return false;
      const auto i = static_cast<Index>(position);
      used[i] = true;
      if (weakest >= 0 && !ranking.any_order && !may_precede(weakest, i, ranking.ties_by_index)) return false;
      if (weakest < 0 || keys_[i].hi < keys_[weakest].hi || (keys_[i].hi == keys_[weakest].hi && i > weakest))
        weakest = i;
    }
    for (Index i = 0; i < n; ++i) {
      if (!used[i] && !may_precede(weakest, i, ranking.ties_by_index)) return false;
    }
    return true;
  }

  // The elements that may have a rank lie beside it in the order, unless that is only partly known.
  [[nodiscard]] Interval positions(Index rank, const Ranking& ranking) const {
    const Index n = std::ssize(keys_);
    Interval span = exactly(static_cast<double>(at(rank)));
    const bool alone = !ranking.any_order && ranking.count == n &&
                       (rank == 0 || lows_[rank - 1] > highs_[rank]) &&
                       (rank + 1 == n || lows_[rank] > highs_[rank + 1]);
    for (Index i = 0; !alone && i < n; ++i) {
      if (may_have_rank(i, rank, ranking)) span = hull(span, exactly(static_cast<double>(i)));
    }
    return span;
  }

 private:
  std::vector<Index> order_;
  std::vector<Interval> keys_;
  std::vector<double> lows_, highs_;
};

// at(ranked row, its number, rank) gives each element of the result.
template <class At>
Value for_each_rank(const Value& x, Index count, At at) {
  std::vector<Interval> answers;
  for (Index row = 0; row < x.extent().rows; ++row) {
    const RankedRow ranked(x, row, count);
    for (Index rank = 0; rank < count; ++rank) answers.push_back(at(ranked, row, rank));
  }
  return Value::of({x.extent().rows, count}, [data = answers.data()](Index i) { return data[i]; });
}

}  // namespace

Value where(const Value& condition, const Value& a, const Value& b) {
  Value bounds = Value::of(a.extent(), [c = Ranges(condition), x = Ranges(a), y = Ranges(b)](Index i) {
    const Interval first = pick(c[i].exact != 0, x[i], y[i]), second = pick(c[i].exact != 0, y[i], x[i]);
    const Interval both{pick(std::isnan(second.exact), kNaN, first.exact),
                        pick(std::isnan(first.lo), second.lo, at_most(first.lo, second.lo)),
                        pick(std::isnan(first.hi), second.hi, at_least(first.hi, second.hi))};
    // A condition with no bound leaves the result unjudged: the hull would count as a verdict.
    return pick(c[i].lo == c[i].hi, first, pick(is_open(c[i]), {first.exact, -kInfinity, kInfinity}, both));
  });
  if (!condition.has_noise() && !a.has_noise() && !b.has_noise()) return bounds;
  const Value c = condition.with_noise(), x = a.with_noise(), y = b.with_noise();
  return bounds.with_noise([picks = Ranges(c), xs = x.centres(), ys = y.centres(), r = Noises(c),
                            p = Noises(x), q = Noises(y)](Index i) {
    const Noise first = pick(picks[i].exact != 0, p[i], q[i]), second = pick(picks[i].exact != 0, q[i], p[i]);
    const double jump = xs[i] - ys[i], shared = merged(first.shared, jump * r[i].shared);
    const Noise both{
        at_least(first.own, second.variance() - first.shared * first.shared) + jump * jump * r[i].own, shared,
        at_least(first.drift, second.drift) + std::fabs(jump) * r[i].drift};
    return pick(picks[i].lo == picks[i].hi, first, both);
  });
}

Value maximum(const Value& a, const Value& b) {
  Value bounds = Value::of(a.extent(), [x = Ranges(a), y = Ranges(b)](Index i) {
    return Interval{at_least(x[i].exact, y[i].exact), at_least(x[i].lo, y[i].lo), at_least(x[i].hi, y[i].hi)};
  });
  if (!a.ordinary() || !b.ordinary()) {
    bounds = bounds.replaced([&](Index i, Interval v) {
      if (std::isnan(a[i].lo) || std::isnan(b[i].lo)) return kMustBeNaN;
      // What has no bound stays so, or it would count as judged.
      if (is_open(a[i]) || is_open(b[i])) return is_open(a[i]) ? a[i] : b[i];
      return std::isnan(b[i].exact) ? or_nan(v) : v;
    });
  }
  if (!a.has_noise() && !b.has_noise()) return bounds;
  const Value x = a.with_noise(), y = b.with_noise();
  Value result = bounds.with_noise([xs = x.centres(), ys = y.centres(), p = Noises(x),
                                    q = Noises(y)](Index i) { return pick(xs[i] >= ys[i], p[i], q[i]); });
  const auto is_contested = [xs = Ranges(x), ys = Ranges(y)](Index i) {
    const bool first = xs[i].exact >= ys[i].exact;
    return !(pick(first, ys[i].hi, xs[i].hi) <= pick(first, xs[i].lo, ys[i].lo));
  };
  if (count_where(x.size(), is_contested) == 0) return result;
  return bounds.with_noise([&](Index i) {
    if (!is_contested(i)) return result.noise(i);
    const Value& rival = x[i].exact >= y[i].exact ? y : x;
    Contest contest((&rival == &y ? x : y)[i].exact, result.noise(i));
    contest.add_rival(rival[i].exact, rival.noise(i));
    return contest.noise();
  });
}

Value absolute(const Value& x) {
  Value bounds = x.replaced([](Index, Interval v) {
    const Interval folded{std::fabs(v.exact), at_least(at_least(v.lo, -v.hi), 0), magnitude(v)};
    return pick(is_open(v), v, folded);
  });
  if (!x.has_noise()) return bounds;
  return bounds.with_noise([centres = x.centres(), noises = Noises(x)](Index i) {
    // Near zero the error is folded over, which gives it a mean.
    const Noise old = noises[i];
    const double fold = at_least(std::sqrt(old.variance()) - std::fabs(centres[i]) / 4, 0);
    return Noise{old.own, centres[i] < 0 ? -old.shared : old.shared, old.drift + fold};
  });
}

Value row_maximum(const Value& x) {
  const auto [rows, n] = x.extent();
  Value bounds = Value::of({rows, 1}, [&, n = n](Index row) {
    Interval top = exactly(-kInfinity);
    bool open = false;
    for (Index i = row * n; i < (row + 1) * n; ++i) {
      if (std::isnan(x[i].exact)) return kAnyValue;
      open = open || is_open(x[i]);
      top = {at_least(top.exact, x[i].exact), at_least(top.lo, x[i].lo), at_least(top.hi, x[i].hi)};
    }
    return open ? unjudged(top.exact) : top;
  });
  if (!x.has_noise()) return bounds;
  return bounds.with_noise([&, n = n](Index row) {
    const Index leader = std::max_element(x.centres() + row * n, x.centres() + (row + 1) * n) - x.centres();
    Contest contest(x[leader].exact, x.noise(leader));
    for (Index i = row * n; i < (row + 1) * n; ++i) {
      if (i != leader && x[i].hi > bounds[row].lo) contest.add_rival(x[i].exact, x.noise(i));
    }
    return contest.noise();
  });
}

Value ranked_values(const Value& x, Index count) {
  const Index n = x.extent().columns;
  std::vector<Index> sources;
  Value bounds = for_each_rank(x, count, [&](const RankedRow& ranked, Index row, Index rank) {
    const Index source = sources.emplace_back(row * n + ranked.at(rank));
    const Interval key = ranked.value(rank);
    if (is_ordinary(key) || (!is_ordinary(x[source]) && key.lo == key.hi))
      return is_ordinary(key) ? key : x[source];
    return unjudged(x[source].exact);
  });
  if (!x.has_noise()) return bounds;
  return bounds.with_noise([&](Index i) {
    // Where its neighbours in the order may take its place, the interval is all that is known.
    const Interval own = x[sources[i]];
    const Index first = i - i % count;
    const bool alone =
        own.lo == bounds[i].lo && own.hi == bounds[i].hi && (i == first || bounds[i - 1].lo > own.hi);
    return alone ? x.noise(sources[i]) : Noise{.drift = radius(bounds[i])};
  });
}

Value ranked_positions(const Value& x, const Ranking& ranking) {
  return for_each_rank(x, ranking.count, [&](const RankedRow& ranked, Index, Index rank) {
    return ranked.positions(rank, ranking);
  });
}

Value ranked_positions(const Value& x, const Ranking& ranking, const Value& chosen) {
  bool legal = false;
  return for_each_rank(x, ranking.count, [&](const RankedRow& ranked, Index row, Index rank) {
    const std::span own(chosen.centres() + row * ranking.count, ranking.count);
    if (rank == 0) legal = ranked.allows(own, ranking);
    return exactly(legal ? own[rank] : static_cast<double>(ranked.at(rank)));
  });
}

}  // namespace kassay::arrays
