#include "kassay/compare/diagnosis/run/conditions.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kassay/compare/diagnosis/advice.h"
#include "kassay/reference/support/text.h"

namespace kassay::diagnosis {
namespace {

constexpr const char* kPattern = "the pattern";
constexpr const char* kSpecials = "an input holds NaN or an infinity";

// A case as words and numbers by name. A single number is a list of one.
struct Traits {
  std::map<std::string, std::string> words;
  std::map<std::string, std::vector<Index>> numbers;
  std::set<std::string> facts;
};

Traits traits_of(const Case& c) {
  Traits traits{{{kPattern, c.pattern}}};
  for (std::size_t i = 0; i < c.dtypes.size(); ++i)
    traits.words[tensor_of_slot(*c.op, c.op->slots[i].name)] = name_of(c.dtypes[i]);
  const Values values = c.values();
  for (const auto* knobs : {&c.op->settings, &c.op->parameters}) {
    for (const Knob& knob : *knobs) {
      const bool whole = knob.kind == Knob::Kind::Integer || knob.kind == Knob::Kind::Integers;
      if (!values.has(knob.name)) continue;
      if (whole && knob.max > 1) {
        traits.numbers[knob.name] = values.integers(knob.name);
      } else {
        traits.words[knob.name] = values.word(knob.name);
      }
    }
  }
  for (const auto* side : {&c.op->inputs, &c.op->outputs}) {
    for (const TensorDeclaration& tensor : *side)
      traits.facts.insert(tensor.name + (c.has_tensor(tensor) ? " is given" : " is left out"));
  }
  for (const auto& [name, text] : c.settings) {
    const bool is_knob = traits.words.contains(name) || traits.numbers.contains(name);
    if (!is_knob && !name.starts_with("with") && text != "0") traits.facts.insert(name + " is set");
    if (name.starts_with("dtype.")) traits.words[name] = values.word(name);
  }
  if (contains(c.tags, "strided")) traits.facts.insert("a tensor is strided");
  if (contains(c.tags, "unaligned")) traits.facts.insert("a tensor is unaligned");
  if (contains(c.tags, "specials")) traits.facts.insert(kSpecials);
  return traits;
}

// True of every failing case.
struct Condition {
  std::string text;
  std::string trait;
  std::vector<bool> passing;  // which passing cases meet it too
};

class Conditions {
 public:
  Conditions(const std::vector<Case>& failing, const std::vector<Case>& passing) {
    for (const Case& c : failing) failing_.push_back(traits_of(c));
    for (const Case& c : passing) passing_.push_back(traits_of(c));
    // The plainest kinds first: of two that fit equally the earlier is shown.
    for (const std::string& fact : failing_.front().facts)
      add(fact, fact, [&](const Traits& traits) { return traits.facts.contains(fact); });
    for (const auto& [name, word] : failing_.front().words) add_choice(name);
    for (const auto& [name, list] : failing_.front().numbers) add_remainders(name);
    for (const auto& [name, list] : failing_.front().numbers) add_limits(name);
    for (const auto& [name, list] : failing_.front().numbers) add_multiples(name);
  }

  [[nodiscard]] const std::vector<Condition>& all() const { return conditions_; }

  // The values that the failing cases have of a size; none if the trait is no size.
  [[nodiscard]] std::set<std::vector<Index>> sizes(const std::string& trait) const {
    std::set<std::vector<Index>> values;
    for (const Traits& traits : failing_) {
      if (traits.numbers.contains(trait)) values.insert(traits.numbers.at(trait));
    }
    return values;
  }

 private:
  void add(const std::string& trait, const std::string& text,
           const std::function<bool(const Traits&)>& holds) {
    if (!std::ranges::all_of(failing_, holds)) return;
    Condition condition{text, trait};
    for (const Traits& traits : passing_) condition.passing.push_back(holds(traits));
    if (contains(condition.passing, false)) conditions_.push_back(std::move(condition));
  }

  void add_for_some(const std::string& name, const std::string& text,
                    const std::function<bool(Index, const Traits&)>& holds) {
    const auto is_list = [&](const Traits& t) {
      return t.numbers.contains(name) && t.numbers.at(name).size() > 1;
    };
    add(name, fmt::format("{}{} {}", std::ranges::any_of(failing_, is_list) ? "some " : "", name, text),
        [&](const Traits& t) {
          return t.numbers.contains(name) &&
                 std::ranges::any_of(t.numbers.at(name), [&](Index value) { return holds(value, t); });
        });
  }

  void add_choice(const std::string& name) {
    std::vector<std::string> words;
    for (const Traits& traits : failing_) {
      if (traits.words.contains(name) && !contains(words, traits.words.at(name)))
        words.push_back(traits.words.at(name));
    }
    if (words.size() > 3 || 2 * words.size() > failing_.size()) return;
    add(name, fmt::format("{} is {}", name, join(words, " or ")),
        [&](const Traits& t) { return t.words.contains(name) && contains(words, t.words.at(name)); });
  }

  void add_remainders(const std::string& name) {
    for (Index granule = 2; granule <= 4096; granule *= 2) {
      add_for_some(name, fmt::format("% {} != 0", granule),
                   [&](Index v, const Traits&) { return v % granule != 0; });
      add_for_some(name, fmt::format("% {} == 0", granule),
                   [&](Index v, const Traits&) { return v % granule == 0; });
    }
    add_for_some(name, "is no power of two", [](Index v, const Traits&) { return (v & (v - 1)) != 0; });
  }

  void add_multiples(const std::string& name) {
    for (const auto& entry : failing_.front().numbers) {
      const std::string& other = entry.first;
      add_for_some(name, fmt::format("% {} != 0", other), [&](Index value, const Traits& t) {
        const auto divisor = t.numbers.find(other);
        return divisor != t.numbers.end() && divisor->second.size() == 1 && divisor->second.front() > 0 &&
               value % divisor->second.front() != 0;
      });
    }
  }

  void add_limits(const std::string& name) {
    Index least = std::numeric_limits<Index>::max(), most = 0;
    for (const Traits& traits : failing_) {
      if (!traits.numbers.contains(name)) return;
      least = std::min(least, std::ranges::max(traits.numbers.at(name)));
      most = std::max(most, std::ranges::min(traits.numbers.at(name)));
    }
    add_for_some(name, fmt::format(">= {}", least), [&](Index v, const Traits&) { return v >= least; });
    add_for_some(name, fmt::format("<= {}", most), [&](Index v, const Traits&) { return v <= most; });
    add_for_some(name, fmt::format("== {}", most), [&](Index v, const Traits&) { return v == most; });
  }

  std::vector<Traits> failing_, passing_;
  std::vector<Condition> conditions_;
};

Index count_meeting_both(const Condition& a, const Condition& b) {
  Index count = 0;
  for (std::size_t i = 0; i < a.passing.size(); ++i) count += Index{a.passing[i] && b.passing[i]};
  return count;
}

// The most that may be left to chance for a single condition.
constexpr double kChanceOfOne = 2e-3;

// The chance that so many failures, put among all cases at random, all fall within `meeting` more.
double chance_of(Index failing, Index meeting, Index passing) {
  double chance = 1;
  for (Index i = 1; i <= failing; ++i)
    chance *= static_cast<double>(meeting + i) / static_cast<double>(passing + i);
  return chance;
}

}  // namespace

std::string describe_when(const std::vector<Case>& failing, const std::vector<Case>& passing) {
  if (failing.size() < 2 || passing.empty()) return "";
  const Conditions conditions(failing, passing);
  // Among many conditions, and more pairs of them, some fit by chance.
  const auto is_telling = [&](Index meeting, double limit) {
    return chance_of(std::ssize(failing), meeting, std::ssize(passing)) < limit;
  };
  const Condition* best = nullptr;
  for (const Condition& condition : conditions.all()) {
    if (best == nullptr || count_meeting_both(condition, condition) < count_meeting_both(*best, *best))
      best = &condition;
  }
  if (best == nullptr) return "";
  const Index meeting = count_meeting_both(*best, *best);
  if (meeting == 0) return is_telling(0, kChanceOfOne) ? "whenever " + best->text : "";
  for (const Condition& a : conditions.all()) {
    for (const Condition& b : conditions.all()) {
      if (count_meeting_both(a, b) == 0 && is_telling(0, 1e-6))
        return fmt::format("whenever {} and {}", a.text, b.text);
    }
  }
  return is_telling(meeting, 1e-3) ? fmt::format("only when {} ({} such cases pass)", best->text, meeting)
                                   : "";
}

bool may_take_other_paths(const std::vector<Case>& some, const std::vector<Case>& others) {
  const Conditions conditions(some, others);
  // Some range or remainder fits any one or two sizes.
  constexpr std::size_t kFewestSizes = 3;
  const bool is_telling = chance_of(std::ssize(some), 0, std::ssize(others)) < kChanceOfOne;
  return std::ranges::any_of(conditions.all(), [&](const Condition& condition) {
    if (contains(condition.passing, true) || condition.trait == kPattern || condition.trait == kSpecials)
      return false;
    const std::size_t sizes = conditions.sizes(condition.trait).size();
    return sizes == 0 || (sizes >= kFewestSizes && is_telling);
  });
}

}  // namespace kassay::diagnosis
