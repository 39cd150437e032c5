#include "kassay/compare/gate/gate.h"

#include <fmt/core.h>

#include "kassay/compare/gate/accuracy.h"
#include "kassay/compare/gate/speed.h"
#include "kassay/compare/report/unlisted.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// Less of an output than this share of what the baseline judged is a loss.
constexpr double kLeastShareStillJudged = 0.8;

// Whether a case passes, and which outputs it has, can always be compared. The rest depends on what else the
// runs share.
struct Scope {
  bool conventions = true, accuracy = true, bits = true, speed = true;
};

std::string describe_device(const DeviceSummary& device) {
  if (device.emulated || device.architecture.empty()) return device.name;
  return fmt::format("{} ({})", device.model, device.architecture);
}

Scope find_scope(const Report& report, const Report& baseline, std::vector<std::string>& left_out) {
  Scope scope;
  const auto narrow = [&](bool differs, const std::string& cause, const char* lost, Scope kept) {
    if (!differs) return;
    left_out.push_back(fmt::format("{}, because the baseline has {}", lost, cause));
    scope = {scope.conventions && kept.conventions, scope.accuracy && kept.accuracy, scope.bits && kept.bits,
             scope.speed && kept.speed};
  };
  const DeviceSummary &device = report.device, &old = baseline.device;
  const bool other_target = device.architecture != old.architecture || device.emulated != old.emulated;
  narrow(other_target, "another device, " + describe_device(old), "conventions, accuracy, bits and speed",
         {false, false, false, false});
  // Kernels pick their splits by the number of multiprocessors.
  narrow(!other_target && describe_device(device) != describe_device(old),
         "another device, " + describe_device(old), "bits and speed", {.bits = false, .speed = false});
  const std::string version =
      fmt::format("oracle version {}, not {}", baseline.oracle_version, report.oracle_version);
  const bool same_inputs = report.inputs_version == baseline.inputs_version;
  narrow(!same_inputs, version + ", with other inputs", "conventions, accuracy and bits",
         {false, false, false, true});
  narrow(same_inputs && report.oracle_version != baseline.oracle_version, version, "noise and bias", {});
  narrow(report.seed != baseline.seed, fmt::format("seed {}, not {}", baseline.seed, report.seed),
         "conventions and bits", {.conventions = false, .bits = false});
  narrow(!std::ranges::equal(report.parameters, baseline.parameters), "other parameters (--set)",
         "conventions, accuracy and bits", {false, false, false, true});
  narrow(report.judging.policy.convention != baseline.judging.policy.convention, "another --convention",
         "conventions, accuracy and bits", {false, false, false, true});
  narrow(report.judging.tolerance.has_value() != baseline.judging.tolerance.has_value(), "another comparator",
         "conventions and accuracy", {.conventions = false, .accuracy = false});
  return scope;
}

void compare_statuses(const CaseResult& before, const CaseResult& after, Comparison& comparison) {
  const auto change = [&](const char* rule, std::string message) {
    return Change{
        rule, after.op, after.id, std::move(message), name_of(before.status), name_of(after.status)};
  };
  if (before.status == after.status || !after.known_failure.empty() || !after.blame.empty()) return;
  if (after.status == Status::Pass) {
    comparison.improvements.push_back(before.status == Status::Fail
                                          ? change("failed", "it failed, and now passes")
                                          : change("declined", "it was skipped, and now passes"));
  } else if (before.status == Status::Pass) {
    comparison.regressions.push_back(after.status == Status::Fail
                                         ? change("failed", "it passed, and now fails")
                                         : change("declined", "it passed, and now " + after.skip_reason));
  }
}

// How many elements can be judged depends on the bounds and the data. How many were looked at does not.
void compare_outputs(const CasePair& pair, bool same_domain, Comparison& comparison) {
  const auto seen = [&](const OutputFigures& output) {
    return output.judged + (same_domain ? 0 : output.outside_domain);
  };
  for (const OutputFigures& old : pair.before->verdict.outputs) {
    const OutputFigures* output = find_named(pair.after->verdict.outputs, old.name);
    const auto lose = [&](std::string message) {
      comparison.regressions.push_back({"lost", pair.after->op, pair.after->id, std::move(message),
                                        fmt::format("{} judged", old.judged),
                                        fmt::format("{} judged", output == nullptr ? 0 : output->judged)});
    };
    if (old.judged == 0) continue;
    if (output == nullptr) {
      lose(fmt::format("{} was judged, and is no longer given", old.name));
    } else if (static_cast<double>(seen(*output)) < kLeastShareStillJudged * static_cast<double>(seen(old))) {
      lose(fmt::format("{} elements of {} were judged, and now {}", old.judged, old.name, output->judged));
    }
  }
}

// False if no output has a digest in both runs.
bool compare_bits(const CasePair& pair, Comparison& comparison) {
  bool compared = false;
  std::vector<std::string> changed, before, after;
  for (const OutputFigures& output : pair.after->verdict.outputs) {
    const OutputFigures* old = find_named(pair.before->verdict.outputs, output.name);
    if (old == nullptr || old->digest.empty() || output.digest.empty()) continue;
    compared = true;
    if (old->digest == output.digest) continue;
    changed.push_back(output.name);
    before.push_back(old->digest);
    after.push_back(output.digest);
  }
  if (!changed.empty()) {
    comparison.regressions.push_back({"bits", pair.after->op, pair.after->id,
                                      fmt::format("the bits of {} changed", join(changed, " and ")),
                                      join(before), join(after)});
  }
  return compared;
}

// False unless both runs timed the case.
bool compare_times(const CasePair& pair, bool gpu, const GateOptions& options, Comparison& comparison) {
  const std::optional<Timing>&before = pair.before->timing, &after = pair.after->timing;
  if (!before || !after) return false;
  const Speed speed = compare_speed(*before, *after, options.max_slowdown.value_or(gpu ? 0.05 : 0.25), gpu);
  const double old_seconds = before->median_seconds(), seconds = after->median_seconds();
  comparison.speeds.push_back({pair.after->id, name_of(speed), seconds / old_seconds});
  const Change change{"speed",
                      pair.after->op,
                      pair.after->id,
                      fmt::format("{}: {:.1f} us, from {:.1f} us ({:+.1f}%)", name_of(speed), seconds * 1e6,
                                  old_seconds * 1e6, 100 * (seconds / old_seconds - 1)),
                      fmt::format("{:.1f} us", old_seconds * 1e6),
                      fmt::format("{:.1f} us", seconds * 1e6)};
  if (speed == Speed::Slower) comparison.regressions.push_back(change);
  if (speed == Speed::Faster) comparison.improvements.push_back(change);
  return true;
}

void find_missing(const Report& report, const Report& baseline, const GateOptions& options,
                  Comparison& comparison) {
  std::set<std::string> present = options.in_other_shards;
  for (const CaseResult& result : report.cases) present.insert(result.id);
  // Another version of the oracles may list other cases, so where the run knows its list, that decides.
  const bool same_selection = report.selection == baseline.selection &&
                              (report.oracle_version == baseline.oracle_version || options.selected.empty());
  Index outside = 0;
  for (const CaseResult& old : baseline.cases) {
    // A stand-in goes when the kernel learns to take the case that it stood for.
    if (old.status != Status::Pass || present.contains(old.id) || is_unlisted(old)) continue;
    if (same_selection || options.selected.contains(old.id)) {
      comparison.regressions.push_back(
          {"missing", old.op, old.id, "it passed, and is missing from this run", "pass", "absent"});
    } else {
      ++outside;
    }
  }
  if (outside > 0)
    comparison.left_out.push_back(
        fmt::format("{} of the baseline's cases, which this run does not select", outside));
}

}  // namespace

void check_baseline(const Report& baseline) {
  if (!baseline.complete) throw InputError("the report is incomplete: its run was interrupted");
  const auto is_positive = [](double value) { return std::isfinite(value) && value > 0; };
  std::set<std::string> ids;
  for (const CaseResult& result : baseline.cases) {
    if (!ids.insert(result.id).second)
      throw InputError(fmt::format("the report has {:.200} twice", result.id));
    const std::optional<Timing>& timing = result.timing;
    if (timing && (timing->seconds.empty() || timing->seconds.size() != timing->copy_rates.size() ||
                   !std::ranges::all_of(timing->seconds, is_positive) ||
                   !std::ranges::all_of(timing->copy_rates, is_positive))) {
      throw InputError(fmt::format("the times of {:.200} are damaged", result.id));
    }
  }
}

Comparison compare_with_baseline(const Report& report, const Report& baseline, const GateOptions& options) {
  Comparison comparison;
  const Scope scope = find_scope(report, baseline, comparison.left_out);
  const bool same_bounds = report.oracle_version == baseline.oracle_version;
  const bool same_domain =
      same_bounds && report.seed == baseline.seed && report.parameters == baseline.parameters;
  std::map<std::string_view, const CaseResult*> old_cases;
  for (const CaseResult& old : baseline.cases) old_cases[old.id] = &old;

  std::map<std::string, std::vector<CasePair>> passing_by_op;
  Index untimed = 0, undigested = 0;
  for (const CaseResult& result : report.cases) {
    const auto found = old_cases.find(result.id);
    if (found == old_cases.end()) {
      if (result.status == Status::Pass) comparison.added.push_back(result.id);
      continue;
    }
    const CasePair pair{found->second, &result};
    compare_statuses(*pair.before, result, comparison);
    if (result.status == Status::Pass) compare_outputs(pair, same_domain, comparison);
    if (pair.before->status != Status::Pass || result.status != Status::Pass) {
      comparison.compared += Index{!options.bitwise && !result.timing && result.status != Status::Skip};
      continue;
    }
    passing_by_op[result.op].push_back(pair);
    const bool lacks_bits = options.bitwise && !(scope.bits && compare_bits(pair, comparison));
    const bool lacks_time =
        result.timing && !(scope.speed && compare_times(pair, report.device.is_gpu(), options, comparison));
    undigested += Index{lacks_bits && scope.bits};
    untimed += Index{lacks_time && scope.speed};
    comparison.compared += Index{!lacks_bits && !lacks_time};
  }
  if (undigested > 0)
    comparison.left_out.push_back(fmt::format("the bits of {} cases, which lack a digest", undigested));
  if (untimed > 0)
    comparison.left_out.push_back(
        fmt::format("the speed of {} cases, which the baseline did not time", untimed));

  const auto compare_op = [&](const std::vector<CasePair>& pairs, Comparison& found) {
    if (scope.conventions) compare_conventions(pairs, same_bounds, found);
    if (scope.accuracy) compare_accuracy(pairs, same_bounds, found);
  };
  for (const auto& [op, pairs] : passing_by_op) compare_op(pairs, comparison);
  if (report.complete) find_missing(report, baseline, options, comparison);

  accept_changes(comparison, options.accepted, [&](const Change& change, const auto& is_excused) {
    std::vector<CasePair> rest = passing_by_op[change.op];
    // A file's case may be named as its op is.
    if (old_cases.contains(change.subject)) return true;
    std::erase_if(rest, [&](const CasePair& pair) { return is_excused(pair.after->id); });
    Comparison found;
    if (!rest.empty()) compare_op(rest, found);
    return std::ranges::any_of(found.regressions, [&](const Change& other) {
      return other.rule == change.rule && other.is_of_whole_op();
    });
  });
  // What a run that stopped early has not met, it may yet have come to.
  if (!report.complete) comparison.unmatched.clear();
  return comparison;
}

}  // namespace kassay
