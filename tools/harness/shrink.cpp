#include "kassay/harness/shrink.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <optional>
#include <set>

#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

using Setting = std::pair<std::string, std::string>;

class Budget {
 public:
  explicit Budget(double seconds) : seconds_(seconds) {}

  [[nodiscard]] double left() const {
    return seconds_ - std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  double seconds_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

Case without(Case c, const std::string& name) {
  std::erase_if(c.settings, [&](const Setting& setting) { return setting.first == name; });
  return c;
}

// What a setting that changes no input bits exercises; null for other settings.
const char* topic_of(const std::string& name) {
  if (name == "pad" || name == "inner_stride" || name.starts_with("stride.")) return "strides";
  if (name == "offset" || name.starts_with("offset.")) return "unaligned addresses";
  if (name == "inplace") return "an output in place";
  if (name == "calls") return "calls queued back to back";
  if (name == "delay") return "a rank that is late";
  return name == "graph" ? "the replay of a graph" : nullptr;
}

// A hang would use up the budget with every try, and a kernel that has been called has no first call left.
bool can_be_varied(const CaseResult& failure) {
  const Finding& first = failure.verdict.findings.front();
  return first.test != "timeout" && !first.message.starts_with("in the first call");
}

std::string blame(const Case& c, bool by_chance, const RunCase& run, const Budget& budget) {
  const auto ends = [&](const Case& tried, Status status) {
    return budget.left() > 0 && run(tried, budget.left(), {}).status == status;
  };
  // Any race may pass by luck. Where runs are known to differ, the case itself must go on failing too.
  const auto passes = [&](const Case& variation) {
    for (int round = 0; round < (by_chance ? 6 : 2); ++round) {
      if (!ends(variation, Status::Pass) || (by_chance && !ends(c, Status::Fail))) return false;
    }
    return true;
  };
  constexpr Index kModestStride = Index{1} << 20;
  std::vector<std::string> settings, topics;
  for (const auto& [name, text] : c.settings) {
    if (topic_of(name) == nullptr || !passes(without(c, name))) continue;
    if (name.starts_with("stride.") && c.values().integer(name) >= 2 * kModestStride) {
      Case modest = c;
      modest.set(name, std::to_string(kModestStride + c.values().integer(name) % 4096));
      if (passes(modest)) {
        return fmt::format(
            "The same data pass with {}={}: only large offsets go wrong, as in 32-bit arithmetic.", name,
            modest.values().word(name));
      }
    }
    settings.push_back(name + "=" + text);
    if (!contains(topics, topic_of(name))) topics.emplace_back(topic_of(name));
  }
  if (settings.empty()) return "";
  return fmt::format("The same data pass without {}: the failure needs {}.", join(settings, ", or without "),
                     join(topics, " and "));
}

// The boldest first. Remainders and steps of a power of two keep the alignment that a failure may need.
std::vector<Index> smaller_numbers(Index value, Index least) {
  std::vector<Index> numbers{least, least + 1, value % 8, value % 64, value % 1024, value / 2};
  for (auto step = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(value))); step > 0; step /= 2)
    numbers.push_back(value - step);
  std::erase_if(numbers, [&](Index number) { return number < least || number >= value; });
  return numbers;
}

// "1+64x3"
std::string format_list(const std::vector<Index>& list) {
  std::vector<std::string> items;
  for (auto begin = list.begin(); begin != list.end();) {
    const auto end = std::find_if(begin, list.end(), [&](Index value) { return value != *begin; });
    items.push_back(end - begin == 1 ? std::to_string(*begin) : fmt::format("{}x{}", *begin, end - begin));
    begin = end;
  }
  return join(items, "+");
}

Suspects named_keys(const Verdict& verdict) {
  Suspects keys;
  for (const Cause& cause : verdict.grounds.causes) {
    if (cause.stance == Stance::Predicts) keys.push_back(cause.key);
  }
  return keys;
}

class Shrinker {
 public:
  Shrinker(Case c, CaseResult failure, const RunCase& run, double seconds)
      : case_(std::move(c)),
        best_(std::move(failure)),
        suspects_(named_keys(best_.verdict)),
        run_(run),
        budget_(seconds),
        tried_{case_.id()} {}

  CaseResult run() {
    for (std::string before; before != case_.id() && budget_.left() > 0;) {
      before = case_.id();
      for (const Knob& knob : size_knobs()) {
        if (knob.kind == Knob::Kind::Integer) shrink_number(knob);
        if (knob.kind == Knob::Kind::Integers) shrink_list(knob);
      }
      simplify();
    }
    return best_;
  }

 private:
  [[nodiscard]] std::vector<Knob> size_knobs() const {
    std::vector<Knob> knobs = case_.op->settings;
    for (const auto* more : {&case_.op->parameters, &run_settings()}) {
      for (const Knob& knob : *more) {
        if (knob.max > 1 && std::ranges::count(case_.settings, knob.name, &Setting::first) > 0)
          knobs.push_back(knob);
      }
    }
    std::erase_if(knobs, [values = case_.values()](const Knob& knob) { return !values.has(knob.name); });
    return knobs;
  }

  [[nodiscard]] bool is_same_failure(const CaseResult& result) const {
    if (result.status != Status::Fail) return false;
    const Finding &first = best_.verdict.findings.front(), &other = result.verdict.findings.front();
    return first.test == other.test && first.tensor == other.tensor &&
           (suspects_.empty() || named_keys(result.verdict) == suspects_);
  }

  bool adopt(const Case& candidate) {
    if (budget_.left() <= 0 || !tried_.insert(candidate.id()).second) return false;
    CaseResult result = run_(candidate, budget_.left(), suspects_);
    if (!is_same_failure(result)) return false;
    case_ = candidate;
    best_ = std::move(result);
    return true;
  }

  bool adopt(const std::string& name, const std::string& text) {
    Case candidate = case_;
    candidate.set(name, text);
    return adopt(candidate);
  }

  void shrink_number(const Knob& knob) {
    const auto takes = [&](Index number) { return adopt(knob.name, std::to_string(number)); };
    while (std::ranges::any_of(
        smaller_numbers(case_.values().integer(knob.name), static_cast<Index>(knob.min)), takes)) {
    }
  }

  // Lists of one length describe the same sequences, so they lose items together.
  bool drop_items(Index length, Index begin, Index end) {
    Case candidate = case_;
    const Values values = case_.values();
    for (const Knob& knob : size_knobs()) {
      if (knob.kind != Knob::Kind::Integers) continue;
      std::vector<Index> list = values.integers(knob.name);
      if (std::ssize(list) != length) continue;
      list.erase(list.begin() + begin, list.begin() + end);
      candidate.set(knob.name, format_list(list));
    }
    return adopt(candidate);
  }

  void shrink_list(const Knob& knob) {
    const auto list = [&] { return case_.values().integers(knob.name); };
    for (Index run = std::ssize(list()) / 2; run > 0; run /= 2) {
      for (Index begin = 0; budget_.left() > 0;) {
        const Index length = std::ssize(list());
        if (begin + run > length || run == length) break;
        if (!drop_items(length, begin, begin + run)) begin += run;
      }
    }
    for (std::size_t i = 0; budget_.left() > 0 && i < list().size(); ++i) {
      const auto takes = [&](Index number) {
        std::vector<Index> smaller = list();
        smaller[i] = number;
        return adopt(knob.name, format_list(smaller));
      };
      while (std::ranges::any_of(smaller_numbers(list()[i], static_cast<Index>(knob.min)), takes)) {
      }
    }
  }

  // Leaves out what the failure does not need. A size stays, since its default may be larger.
  void simplify() {
    for (const auto& [name, text] : std::vector(case_.settings)) {
      const Knob* knob = find_named(case_.op->settings, name);
      if (knob == nullptr) knob = find_named(case_.op->parameters, name);
      const bool is_size = knob != nullptr && knob->max > 1 && text != knob->fallback &&
                           (knob->kind == Knob::Kind::Integer || knob->kind == Knob::Kind::Integers);
      if (!is_size) adopt(without(case_, name));
    }
    Case plain = case_;
    plain.pattern = case_.op->patterns.front().name;
    adopt(plain);
  }

  Case case_;
  CaseResult best_;
  Suspects suspects_;
  const RunCase& run_;
  Budget budget_;
  std::set<std::string> tried_;
};

}  // namespace

void blame_run_settings(const Case& c, CaseResult& failure, const RunCase& run, double seconds) {
  if (!can_be_varied(failure) || !named_cause(failure.verdict).empty()) return;
  const bool by_chance = failure.verdict.findings.front().test == "repeat";
  const std::string sentence = blame(c, by_chance, run, Budget(seconds));
  if (sentence.empty()) return;
  std::vector<std::string> lines = split(failure.verdict.diagnosis, '\n');
  std::erase(lines, kNothingFits);
  lines.insert(lines.begin(), sentence);
  failure.verdict.diagnosis = join(lines, "\n");
  failure.verdict.grounds.description.insert(0, sentence + "\n");
}

CaseResult shrink(Case c, CaseResult failure, const RunCase& run, double seconds) {
  return can_be_varied(failure) ? Shrinker(std::move(c), std::move(failure), run, seconds).run() : failure;
}

void shrink_failures(Report& report, const RunCase& run, double seconds) {
  // Less than this for a group would find nothing.
  constexpr double kLeastShare = 0.25;
  const Budget budget(seconds);
  const std::vector<FailureGroup> groups = group_failures(report);
  for (std::size_t i = 0; i < groups.size() && budget.left() > 0; ++i) {
    const Budget share(std::max(budget.left() / static_cast<double>(groups.size() - i), kLeastShare));
    CaseResult& failure = report.cases[groups[i].cases.front()];
    const std::optional<Case> c = case_of(failure);
    if (!c) continue;
    blame_run_settings(*c, failure, run, share.left());
    const CaseResult smallest = shrink(*c, failure, run, share.left());
    if (smallest.id != failure.id) failure.smallest = {smallest.id, smallest.repro};
  }
}

}  // namespace kassay
