#include <bit>
#include <set>

#include "error/trials.h"
#include "kassay/reference/error/layer/choice.h"
#include "kassay/reference/error/layer/scores.h"
#include "kassay/reference/error/layer/short_sum.h"

namespace kassay::test {
namespace {

// A set of keys or of groups, as bits.
using Set = unsigned;

bool has(Set set, Index member) { return (set >> member & 1) != 0; }

// By the definition: its members take their highest values, and the others their lowest.
bool may_lead(Set set, const std::vector<Interval>& keys) {
  double weakest = kInfinity, strongest = -kInfinity;
  for (Index i = 0; i < std::ssize(keys); ++i) {
    if (has(set, i)) weakest = std::min(weakest, keys[i].hi);
    if (!has(set, i)) strongest = std::max(strongest, keys[i].lo);
  }
  return weakest >= strongest;
}

// For four groups of two.
std::set<Set> every_legal_choice(const std::vector<Interval>& keys, const std::vector<Interval>& groups,
                                 const layer::Quota& quota) {
  std::set<Set> legal;
  for (Set kept = 0; kept < 16; ++kept) {
    if (std::popcount(kept) != quota.groups || !may_lead(kept, groups)) continue;
    std::vector<Interval> masked = keys;
    for (Index i = 0; i < 8; ++i) masked[i] = has(kept, i / 2) ? keys[i] : exactly(quota.dropped);
    for (Set chosen = 0; chosen < 256; ++chosen) {
      if (std::popcount(chosen) == quota.count && may_lead(chosen, masked)) legal.insert(chosen);
    }
  }
  return legal;
}

Set set_of(const std::vector<Index>& ids) {
  Set set = 0;
  for (const Index id : ids) set |= 1U << id;
  return set;
}

TEST_CASE("a field allows exactly the choices that a search of all sets finds") {
  Draws draw("field");
  const auto intervals = [&](Index count) {
    std::vector<Interval> all(count);
    for (Interval& x : all) x = around(static_cast<double>(draw.below(9) - 4), draw.below(3) == 0 ? 1 : 0);
    return all;
  };
  Index wrong = 0, in_doubt = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    const std::vector<Interval> keys = intervals(8), groups = intervals(4);
    const Index kept = 1 + draw.below(4);
    const layer::Quota quota{1 + draw.below(2 * kept), kept, trial % 3 == 0 ? 0 : -kInfinity};
    const layer::Field field(keys, groups, quota);
    const std::set<Set> legal = every_legal_choice(keys, groups, quota);
    in_doubt += Index{legal.size() > 1};
    wrong += Index{!legal.contains(set_of(field.best().ids))};
    for (const Set chosen : legal) wrong += Index{(chosen & ~set_of(field.candidates())) != 0};
    for (Set chosen = 0; chosen < 256; ++chosen) {
      if (std::popcount(chosen) != quota.count) continue;
      std::vector<Index> ids;
      for (Index i = 8; i-- > 0;) {
        if (has(chosen, i)) ids.push_back(i);
      }
      wrong += Index{field.allows(ids) != legal.contains(chosen)};
      wrong += Index{!legal.contains(set_of(field.nearest(ids).ids))};
    }
  }
  CHECK(wrong == 0);
  CHECK(in_doubt > 500);
}

TEST_CASE("a short sum holds every order of fp32 additions, and no more") {
  Draws draw("short sum");
  Trials trials;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::vector<float> numbers(2 + draw.below(4));
    for (float& number : numbers) number = draw.number(-4, 4);
    const Value legal = layer::short_sum({numbers.begin(), numbers.end()});
    std::ranges::sort(numbers);
    do {
      float total = 0;
      for (const float number : numbers) total += number;
      trials.add(legal, total);
    } while (trial % 16 == 0 && std::ranges::next_permutation(numbers).found);
  }
  trials.need(0.8);
  CHECK(state_of(layer::short_sum({row_of({kInfinity}), row_of({-kInfinity})})[0]) == State::NaN);
  CHECK(state_of(layer::short_sum({0x1p127, 0x1p127, -0x1p127})[0]) == State::Unjudged);
}

TEST_CASE("the ratios of a softmax hold fast exponentials over any common denominator") {
  Draws draw("ratios");
  Trials trials;
  for (int trial = 0; trial < kTrials / 8; ++trial) {
    const std::vector<double> x = draw.normals(8, DType::F32, trial % 2 == 0 ? 0 : draw.uniform(-40, 40));
    const Value legal = layer::softmax_ratios(row_of(x));
    const auto top = static_cast<float>(std::ranges::max(x));
    double total = 0;
    for (const double logit : x) total += std::exp(logit - top);
    for (Index i = 0; i < 8; ++i) {
      constexpr float kLog2E = std::numbers::log2e_v<float>;
      const auto logit = static_cast<float>(x[i]);
      const int side = draw.sign();
      const float scaled = off_by(std::exp2(double{logit * kLog2E - top * kLog2E}), 2 * side);
      const auto log_sum = static_cast<float>(top + std::log(total));
      trials.add(legal[i], fast_exp(logit - log_sum, side) * std::exp(log_sum - (top + std::log(total))));
      for (const float power : {fast_exp(logit - top, side), scaled})
        trials.add(legal[i], off_by(power / total, 2 * side));
    }
  }
  trials.need(0.4);
}

TEST_CASE("a sigmoid may come from a tanh") {
  Draws draw("tanh");
  Trials precise, approximate;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto x = static_cast<float>(draw.uniform(-12, 12));
    const double tanh = std::tanh(x / 2.0);
    const auto from = [](double t) { return 0.5F * static_cast<float>(std::clamp(t, -1.0, 1.0)) + 0.5F; };
    precise.add(layer::sigmoid_by_tanh(x, false), from(off_by(tanh, 2 * draw.sign())));
    approximate.add(layer::sigmoid_by_tanh(x, true), from(tanh * (1 + draw.sign() * 0x1.ffp-12)));
  }
  precise.need(0.45);
  approximate.need(0.95);
}

}  // namespace
}  // namespace kassay::test
