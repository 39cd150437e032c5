#include "kassay/compare/diagnosis/run/fresh_shapes.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>

#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::diagnosis {
namespace {

// Large enough to show a cause if there is such a one, and small enough to be quick.
std::optional<Case> choose_example(const std::vector<const CaseResult*>& failures) {
  constexpr Index kFewest = 256, kMost = Index{1} << 22;
  std::optional<Case> example;
  for (const CaseResult* failure : failures) {
    const Index judged = failure->verdict.judged();
    if (judged > kMost || contains(failure->tags, "huge")) continue;
    const std::optional<Case> c = case_of(*failure);
    if (c && judged >= kFewest) return c;
    if (!example) example = c;
  }
  return example;
}

Index power_below(Index value) {
  return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(value)));
}

// Sizes near `size` of every alignment, and on both sides of a power of two.
std::vector<Index> neighbours(Index size) {
  const Index power = power_below(size);
  const auto with_remainder = [&](Index remainder) { return (size / (2 * remainder) * 2 + 1) * remainder; };
  return {power + 1,          3 * power / 2,      with_remainder(4),
          2 * power,          with_remainder(8),  size + size / 3 + 1,
          with_remainder(2),  with_remainder(32), size / 2 + 1,
          2 * size + 1,       size + 1,           size - 1,
          with_remainder(16), power / 2};
}

bool is_size(const Knob& knob) {
  return knob.max > 1 && (knob.kind == Knob::Kind::Integer || knob.kind == Knob::Kind::Integers);
}

}  // namespace

FreshShapes::FreshShapes(const Report& report, const std::string& op) {
  for (const CaseResult& result : report.cases) {
    if (result.op != op) continue;
    given_.insert(result.id);
    if (const std::optional<Case> c = case_of(result); c && result.status != Status::Skip) ran_.push_back(*c);
  }
}

std::vector<Case> FreshShapes::vary(const Case& example, const Knob& knob) const {
  constexpr Index kCoarsestUnit = 128;
  Index unit = kCoarsestUnit, largest = 0;
  bool only_powers = true, is_ever_set = false;
  for (const Case& c : ran_) {
    is_ever_set =
        is_ever_set || std::ranges::any_of(c.settings, [&](const auto& s) { return s.first == knob.name; });
    const Values values = c.values();
    for (const Index size : values.has(knob.name) ? values.integers(knob.name) : std::vector<Index>()) {
      unit = std::gcd(unit, size);
      largest = std::max(largest, size);
      only_powers = only_powers && (size <= 0 || size == power_below(size));
    }
  }
  const Values values = example.values();
  if (!is_ever_set || !values.has(knob.name)) return {};
  const std::vector<Index> list = values.integers(knob.name);
  const auto varied = std::ranges::max_element(list);
  if (varied == list.end() || *varied < unit) return {};

  std::vector<Case> cases;
  for (const Index units : neighbours(*varied / unit)) {
    const Index size = units * unit;
    if (size <= 0 || size == *varied || size > 2 * largest + 1 || (only_powers && size != power_below(size)))
      continue;
    std::vector<std::string> items;
    for (auto item = list.begin(); item != list.end(); ++item)
      items.push_back(std::to_string(item == varied ? size : *item));
    try {
      Case c = example;
      c.set(knob.name, join(items, "+"));
      cases.push_back(std::move(c));
    } catch (const InputError&) {
      continue;  // Out of the setting's range.
    }
  }
  return cases;
}

std::vector<Case> FreshShapes::near(const std::vector<const CaseResult*>& failures, std::size_t most,
                                    const std::string& about) {
  const std::optional<Case> example = choose_example(failures);
  if (!example) return {};
  // Each size has its turn, and one that is in question has four.
  std::vector<std::pair<std::size_t, Case>> by_turn;
  for (const auto* knobs : {&example->op->settings, &example->op->parameters}) {
    for (const Knob& knob : *knobs) {
      if (!is_size(knob)) continue;
      const std::size_t wait = contains(split(about, ' '), knob.name) ? 1 : 4;
      std::size_t turn = 0;
      for (const Case& c : vary(*example, knob)) {
        if (!given_.contains(c.id())) by_turn.emplace_back(turn += wait, c);
      }
    }
  }
  std::ranges::stable_sort(by_turn, {}, [](const auto& entry) { return entry.first; });
  std::vector<Case> cases;
  for (const auto& [turn, c] : by_turn) {
    if (cases.size() < most && given_.insert(c.id()).second) cases.push_back(c);
  }
  return cases;
}

}  // namespace kassay::diagnosis
