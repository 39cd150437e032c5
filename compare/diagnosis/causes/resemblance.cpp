#include "kassay/compare/diagnosis/causes/resemblance.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <mutex>
#include <vector>

#include "kassay/compare/diagnosis/causes/probe.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

// The thresholds here are chosen by hand, and tried on tests/detection. They decide a hint, never a verdict.
namespace kassay::diagnosis {
namespace {

constexpr std::size_t kFewestWrong = 8;

// An element at which the allowance admits a value that was not legal without it.
struct Opening {
  const Sample* sample;
  double share;      // of the error that the allowance admits there
  bool is_foreseen;  // The allowance admits much more on the side of the error than on the other.
};
using Openings = std::vector<Opening>;

void add_openings(const OutputSurvey& output, const JudgedRun& run, Openings& openings) {
  const Expected& expected = run.expected;
  const Rounder round(output.type.dtype);
  for (const Sample& sample : output.samples_of(expected)) {
    const Index i = sample.flat - expected.first;
    if (!sample.wrong && run.lo[i] >= round(sample.lo) && run.hi[i] <= round(sample.hi)) continue;
    const double error = sample.got - sample.exact;
    const double room = std::fabs((error < 0 ? expected.lo[i] : expected.hi[i]) - sample.exact);
    const double noise = expected.sigma.empty() ? kInfinity : kSigmas * expected.sigma[i];
    const double other_room = expected.hi[i] - expected.lo[i] - room;
    const double share = std::fabs(error) / (at_most(room, noise) + round.ulp(sample.got) / 2);
    if (std::isfinite(share)) openings.push_back({&sample, share, room > 2 * other_room});
  }
}

// A bound is some times the usual error, not thousands of times.
bool is_of_the_size(Openings wrong) {
  std::ranges::sort(wrong, {}, &Opening::share);
  return wrong[wrong.size() * 9 / 10].share >= 1.0 / 64;
}

// Roundings and approximations err both ways. A wrong constant, or a clamp, moves all results of one sign the
// same way.
bool is_one_sided(const Openings& wrong) {
  std::array<std::array<Index, 2>, 2> by_sign_and_side{};
  for (const Opening& opening : wrong) {
    const Sample& sample = *opening.sample;
    ++by_sign_and_side.at(std::signbit(sample.exact) ? 1 : 0).at(sample.got > sample.exact ? 1 : 0);
  }
  Index contrary = 0;
  for (const auto& by_side : by_sign_and_side) contrary += std::ranges::min(by_side);
  return 50 * contrary < std::ssize(wrong) &&
         2 * std::ranges::count_if(wrong, &Opening::is_foreseen) < std::ssize(wrong);
}

// Whether much of the output is right although it holds values like those that are wrong elsewhere.
template <class PartOf>
bool spares_parts(const Openings& openings, PartOf part_of) {
  struct Count {
    double wrong = 0, all = 0;
  };
  const auto binade_of = [](const Sample& s) { return std::pair(s.exact < 0, std::ilogb(s.exact)); };
  std::map<std::pair<bool, int>, Count> by_binade;
  for (const Opening& opening : openings) {
    Count& count = by_binade[binade_of(*opening.sample)];
    count.wrong += opening.sample->wrong ? 1 : 0;
    ++count.all;
  }
  std::map<Index, std::pair<double, double>> by_part;
  for (const Opening& opening : openings) {
    const Count& like = by_binade.at(binade_of(*opening.sample));
    auto& [wrong, expected] = by_part[part_of(opening.sample->flat)];
    wrong += opening.sample->wrong ? 1 : 0;
    expected += like.wrong / like.all;
  }
  double missed = 0, total = 0;
  for (const auto& [part, counts] : by_part) {
    total += counts.second;
    if (counts.first < counts.second / 8) missed += counts.second;
  }
  return missed >= std::max(12.0, total / 4);
}

bool is_spread(const OutputSurvey& output, const Openings& openings) {
  constexpr Index kParts = 8;
  const Index width = output.type.shape.back(), rows = element_count(output.type.shape) / width;
  return !spares_parts(openings, [&](Index flat) { return flat % width * kParts / width; }) &&
         !spares_parts(openings, [&](Index flat) { return flat % width % kParts; }) &&
         !spares_parts(openings, [&](Index flat) { return flat / width * kParts / rows; }) &&
         !spares_parts(openings, [&](Index flat) { return flat / width % kParts; });
}

bool is_too_small(const Openings& wrong) {
  const auto shrinks = [](const Opening& o) { return std::fabs(o.sample->got) < std::fabs(o.sample->exact); };
  return 2 * std::ranges::count_if(wrong, shrinks) > std::ssize(wrong);
}

bool elements_resemble(const OutputSurvey& output, const Openings& openings, bool truncates) {
  Openings wrong = openings;
  std::erase_if(wrong, [](const Opening& opening) { return !opening.sample->wrong; });
  return wrong.size() >= kFewestWrong && is_of_the_size(wrong) &&
         (truncates ? is_too_small(wrong) : !is_one_sided(wrong)) && is_spread(output, openings);
}

// The whole output was too noisy or biased, and now has about the noise that is predicted.
bool noise_resembles(const OutputFigures* before, const OutputFigures* after, bool truncates) {
  if (before == nullptr || after == nullptr || !before->noise || !after->noise) return false;
  const NoiseFigures& noise = *before->noise;
  return (noise.rms > noise.rms_limit || std::fabs(noise.bias) > noise.bias_limit) &&
         after->noise->rms >= 0.2 && (!truncates || noise.bias < 0);
}

}  // namespace

bool resembles(const Failure& failure, const Variant& lenient) {
  std::mutex mutex;
  std::map<const OutputSurvey*, Openings> openings;
  const auto visit = [&](const JudgedRun& run) {
    const OutputSurvey* output = failure.find(run.expected.output);
    if (output == nullptr || !output->failed) return;
    const std::scoped_lock lock(mutex);
    add_openings(*output, run, openings[output]);
  };
  const Trial trial = run_trial(failure.problem, failure.observed, lenient, failure.options,
                                {.visit = visit, .blocks = failure.worst_blocks(kMostBlocks)});
  const bool truncates = contains(lenient.modifiers(), kTruncate);
  bool some = false;
  for (const OutputSurvey& output : failure.outputs) {
    if (!output.failed) continue;
    const bool few = output.wrong.count() < static_cast<Index>(kFewestWrong);
    const bool alike = few ? noise_resembles(find_named(failure.trial.outputs, output.name),
                                             find_named(trial.outputs, output.name), truncates)
                           : elements_resemble(output, openings[&output], truncates);
    if (!alike && !few) return false;
    some = some || alike;
  }
  return some;
}

}  // namespace kassay::diagnosis
