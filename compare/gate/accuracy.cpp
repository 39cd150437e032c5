#include "kassay/compare/gate/accuracy.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <numbers>
#include <set>

#include "kassay/compare/judge/noise.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// Of one test over many cases. A run makes a few hundred.
constexpr double kPooledFalseAlarmRate = 1e-6;

// One figure of one output, in both runs.
struct Reading {
  double before = 0, after = 0;
  double margin = 0;  // the largest difference that sampling explains
};

struct Measure {
  const char* rule;
  const char* phrase;
  // A steady change over many cases counts only past before · relative + absolute.
  double relative, absolute;
  std::optional<Reading> (*read)(const OutputFigures& before, const OutputFigures& after);
};

// A row's elements share its sums, so rows are the samples. If two runs are equally good, each row's
// difference d is as likely to have either sign, and P(Σd > t·√Σd²) ≤ exp(-t²/2), where d² ≤ a² + b².
std::optional<Reading> read_rounding(const OutputFigures& before, const OutputFigures& after) {
  if (before.judged == 0 || after.judged == 0) return std::nullopt;
  const auto old_count = static_cast<double>(before.judged), count = static_cast<double>(after.judged);
  const double squares =
      before.misrounded_squares / (old_count * old_count) + after.misrounded_squares / (count * count);
  return Reading{static_cast<double>(before.misrounded) / old_count,
                 static_cast<double>(after.misrounded) / count,
                 std::sqrt(-2 * std::log(kFalseAlarmRate) * squares)};
}

std::optional<Reading> read_noise(const OutputFigures& before, const OutputFigures& after) {
  if (!before.noise || !after.noise) return std::nullopt;
  const double rms = before.noise->rms;
  const double square_margin = std::hypot(before.noise->square_margin, after.noise->square_margin);
  return Reading{rms, after.noise->rms,
                 std::sqrt(rms * rms + square_margin * std::max(1.0, rms * rms)) - rms};
}

std::optional<Reading> read_bias(const OutputFigures& before, const OutputFigures& after) {
  if (!before.noise || !after.noise) return std::nullopt;
  return Reading{std::fabs(before.noise->bias), std::fabs(after.noise->bias),
                 std::hypot(before.noise->bias_margin, after.noise->bias_margin)};
}

constexpr Measure kRounding{"rounding", "the share of wrongly rounded elements", 0.1, 0, read_rounding};
constexpr std::array kMeasures{kRounding, Measure{"noise", "the noise, in σ,", 0.02, 0, read_noise},
                               Measure{"bias", "the bias, in σ,", 0, 0.02, read_bias}};

std::string short_figure(double value) { return fmt::format("{:.3g}", value); }

// The chance that a fair coin gives so many heads or more.
double sign_test(Index heads, Index tails) {
  double chance = 0;
  double log_term = -static_cast<double>(heads + tails) * std::numbers::ln2;
  for (Index fewer = 0; fewer <= tails; ++fewer) {
    chance += std::exp(log_term);
    log_term += std::log(static_cast<double>(heads + tails - fewer) / static_cast<double>(fewer + 1));
  }
  return chance;
}

// One figure of one output over many cases, each of which is one sample.
class Pool {
 public:
  // Cases that differ only in layout have the same inputs, and so the same figures: they count once.
  void add(const Reading& reading) { readings_.emplace(reading.before, reading.after); }

  // False if nothing changed.
  bool test(const Measure& measure, const std::string& op, const std::string& what,
            Comparison& comparison) const {
    Index rose = 0, fell = 0;
    double before = 0, after = 0;
    for (const auto& [old_value, value] : readings_) {
      rose += Index{value > old_value};
      fell += Index{value < old_value};
      before += old_value / static_cast<double>(readings_.size());
      after += value / static_cast<double>(readings_.size());
    }
    const bool worse = rose > fell;
    const double least = std::min(before, after) * measure.relative + measure.absolute;
    if ((worse ? after - before : before - after) <= least ||
        sign_test(std::max(rose, fell), std::min(rose, fell)) > kPooledFalseAlarmRate) {
      return false;
    }
    (worse ? comparison.regressions : comparison.improvements)
        .push_back({measure.rule, op, op,
                    fmt::format("{} of {} rose in {} cases and fell in {}: on average {:.3g}, from {:.3g}",
                                measure.phrase, what, rose, fell, after, before),
                    short_figure(before), short_figure(after)});
    return true;
  }

 private:
  std::set<std::pair<double, double>> readings_;
};

// "bf16" of "gelu/bf16/m=4,n=7/normal"
std::string dtypes_in(const std::string& id) {
  const std::vector<std::string> parts = split(id, '/');
  return parts.size() > 1 ? parts[1] : "";
}

void compare_measure(const Measure& measure, std::span<const CasePair> pairs, Comparison& comparison) {
  struct Pools {
    Pool all;
    std::map<std::string, Pool> by_dtypes;
  };
  std::map<std::string, Pools> outputs;
  for (const auto& [before, after] : pairs) {
    for (const OutputFigures& output : after->verdict.outputs) {
      const OutputFigures* old = find_named(before->verdict.outputs, output.name);
      const std::optional<Reading> reading = old != nullptr ? measure.read(*old, output) : std::nullopt;
      if (!reading || !std::isfinite(reading->before + reading->after)) continue;
      outputs[output.name].all.add(*reading);
      outputs[output.name].by_dtypes[dtypes_in(after->id)].add(*reading);
      const double least = std::min(reading->before, reading->after) * measure.relative + measure.absolute;
      if (std::fabs(reading->after - reading->before) <= std::max(reading->margin, least)) continue;
      (reading->after > reading->before ? comparison.regressions : comparison.improvements)
          .push_back({measure.rule, after->op, after->id,
                      fmt::format("{} of {} is {:.3g}, from {:.3g}", measure.phrase, output.name,
                                  reading->after, reading->before),
                      short_figure(reading->before), short_figure(reading->after)});
    }
  }
  const std::string& op = pairs.front().after->op;
  for (const auto& [name, pools] : outputs) {
    if (pools.all.test(measure, op, name, comparison)) continue;
    for (const auto& [dtypes, pool] : pools.by_dtypes)
      pool.test(measure, op, fmt::format("{} in {}", name, dtypes), comparison);
  }
}

// Other bounds may pick another convention, which has other correct results, or judge other elements.
bool counts_the_same_elements(const CasePair& pair) {
  const auto share = [](const OutputFigures& output) {
    return static_cast<double>(output.judged) /
           static_cast<double>(std::max<Index>(output.judged + output.outside_domain, 1));
  };
  return pair.before->verdict.convention == pair.after->verdict.convention &&
         std::ranges::all_of(pair.after->verdict.outputs, [&](const OutputFigures& output) {
           const OutputFigures* old = find_named(pair.before->verdict.outputs, output.name);
           return old == nullptr || std::fabs(share(*old) - share(output)) <= 0.01;
         });
}

std::vector<std::string> explaining_all(std::span<const CasePair> pairs, const CaseResult* CasePair::*run) {
  std::vector<std::string> common = (pairs.front().*run)->verdict.conventions;
  for (const CasePair& pair : pairs) common = common_conventions(common, (pair.*run)->verdict.conventions);
  return common;
}

// One that needs fewer modifiers than it did still holds.
bool still_holds(const std::string& convention, const std::vector<std::string>& now) {
  const auto modifiers = std::ranges::count(convention, '+');
  return std::ranges::any_of(common_conventions({convention}, now), [&](const std::string& common) {
    return std::ranges::count(common, '+') == modifiers;
  });
}

}  // namespace

void compare_conventions(std::span<const CasePair> pairs, bool same_bounds, Comparison& comparison) {
  const std::vector<std::string> before = explaining_all(pairs, &CasePair::before);
  const std::vector<std::string> after = explaining_all(pairs, &CasePair::after);
  if (std::ranges::is_permutation(before, after)) return;
  // Other bounds may admit more conventions or fewer, but the kernel's own is among both.
  if (!same_bounds && (before.empty() || !common_conventions(before, after).empty())) return;
  const bool none_lost = std::ranges::all_of(
      before, [&](const std::string& convention) { return still_holds(convention, after); });
  const auto list = [](const std::vector<std::string>& names) {
    return names.empty() ? "none" : join(names);
  };
  const std::string& op = pairs.front().after->op;
  (none_lost ? comparison.improvements : comparison.regressions)
      .push_back(
          {"conventions", op, op,
           fmt::format("the conventions that explain every case were {}; now {}", list(before), list(after)),
           list(before), list(after)});
}

void compare_accuracy(std::span<const CasePair> pairs, bool same_bounds, Comparison& comparison) {
  if (same_bounds) {
    for (const Measure& measure : kMeasures) compare_measure(measure, pairs, comparison);
    return;
  }
  std::vector<CasePair> alike;
  std::ranges::copy_if(pairs, std::back_inserter(alike), counts_the_same_elements);
  if (!alike.empty()) compare_measure(kRounding, alike, comparison);
}

}  // namespace kassay
