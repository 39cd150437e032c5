#include "kassay/compare/diagnosis.h"

#include <fmt/core.h>

#include "kassay/reference/core/text.h"

namespace kassay {
namespace {

std::optional<Variant> first_match(const Problem& problem, const Observed& observed,
                                   const JudgeOptions& options, const Policy& policy,
                                   const std::string& known_bug = "") {
  for (const std::vector<Variant>& group : accepted_variants(problem, policy)) {
    for (Variant variant : group) {
      if (!known_bug.empty()) variant.switches.push_back(known_bug);
      if (run_trial(problem, observed, variant, options, {.stop_at_first_wrong = true}).ok()) return variant;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string diagnose(const Problem& problem, const Observed& observed, const JudgeOptions& options,
                     const Variant& /*closest*/, const Trial& /*failed*/) {
  const Policy unpinned{"", resolve_policy(options.policy, problem).allow};
  if (!options.policy.convention.empty()) {
    if (const auto variant = first_match(problem, observed, options, unpinned)) {
      return fmt::format("Matches the convention {}, not {}.", variant->name(), options.policy.convention);
    }
  }
  for (const Behaviour& bug : problem.op->known_bugs) {
    if (first_match(problem, observed, options, unpinned, bug.name)) return bug.doc;
  }
  std::vector<Behaviour> allowances = problem.op->allowances;
  allowances.insert(allowances.begin(), {kTruncate, "The store truncates."});
  for (const Behaviour& allowance : allowances) {
    if (contains(unpinned.allow, allowance.name)) continue;
    Policy lenient = unpinned;
    lenient.allow.push_back(allowance.name);
    if (first_match(problem, observed, options, lenient)) {
      return fmt::format("Matches with --allow {}: {}", allowance.name, allowance.doc);
    }
  }
  return "No known convention, allowance or bug explains the output.";
}

}  // namespace kassay
