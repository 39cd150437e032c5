#include "kassay/compare/judge/policy.h"

#include <algorithm>

#include "kassay/compare/diagnosis/advice.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/op/flush_subnormals.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

void add_names(std::vector<std::string>& names, const std::vector<std::string>& more) {
  for (const std::string& name : more) {
    if (!contains(names, name)) names.push_back(name);
  }
}

std::string with_ties_away(const std::string& convention) { return convention + "+" + kTiesAway; }

std::vector<std::string> pinnable(const Op& op) {
  std::vector<std::string> names = names_of(op.conventions);
  for (const Behaviour& convention : op.conventions) names.push_back(with_ties_away(convention.name));
  return names;
}

bool has_width(const Problem& problem, int bytes) {
  const auto is_so_wide = [&](const auto& slot) { return bytes_of(slot.second) == bytes; };
  return std::ranges::any_of(problem.slots, is_so_wide);
}

// The ways to round a convention's stores that the rules accept.
std::vector<Variant> store_roundings(const Problem& problem, const Rules& rules,
                                     const std::string& convention) {
  const auto accepts = [&](const std::string& name) {
    return rules.conventions.empty() || contains(rules.conventions, name);
  };
  std::vector<Variant> variants;
  if (accepts(convention)) variants.push_back({convention});
  if (accepts(with_ties_away(convention)))
    variants.push_back({convention, {}, Rounding::TiesAway, Rounding::TiesAway});
  if (variants.empty() || !contains(rules.allow, kTruncate)) return variants;
  const Variant nearest = variants.front();
  const bool halves = has_width(problem, 2), codes = has_width(problem, 1);
  if (halves) variants.push_back({convention, {}, Rounding::Truncate, nearest.codes});
  if (codes) variants.push_back({convention, {}, nearest.halves, Rounding::Truncate});
  if (halves && codes) variants.push_back({convention, {}, Rounding::Truncate, Rounding::Truncate});
  return variants;
}

}  // namespace

void check_policy(const Policy& policy, const std::vector<const Op*>& ops) {
  std::vector<std::string> conventions{kTiesAway}, allowances{kTruncate, kFlushSubnormals.name};
  for (const Op* op : ops) {
    add_names(conventions, pinnable(*op));
    add_names(allowances, names_of(op->allowances));
  }
  for (const std::string& name : policy.allow) {
    if (!contains(allowances, name)) throw_unknown("allowance", name, allowances);
  }
  if (policy.convention.empty() || contains(conventions, policy.convention) ||
      find_library(policy.convention) != nullptr) {
    return;
  }
  if (contains(allowances, policy.convention)) {
    throw InputError(policy.convention + " loses accuracy, so it is no convention: use " +
                     allow_option(policy.convention));
  }
  add_names(conventions, names_of(all_libraries()));
  throw_unknown("convention", policy.convention, conventions);
}

Rules resolve_policy(const Policy& policy, const Op& op, const std::vector<DType>& dtypes) {
  Rules rules{.allow = policy.allow};
  for (const Behaviour& allowance : op.allowances) {
    if (allowance.allowed_by_default) add_names(rules.allow, {allowance.name});
  }
  if (const Library* library = find_library(policy.convention)) {
    for (const PresetRule& rule : op.presets) {
      if (rule.library != library->name || (rule.only_with && !contains(dtypes, *rule.only_with))) continue;
      add_names(rules.conventions, rule.conventions);
      add_names(rules.allow, rule.allow);
      rules.parameters.update(rule.parameters);
    }
  } else if (policy.convention == kTiesAway) {
    for (const Behaviour& convention : op.conventions)
      rules.conventions.push_back(with_ties_away(convention.name));
  } else if (contains(pinnable(op), policy.convention)) {
    rules.conventions = {policy.convention};
  }
  return rules;
}

Rules resolve_policy(const Policy& policy, const Problem& problem) {
  return resolve_policy(policy, *problem.op, problem.slot_dtypes());
}

std::vector<std::vector<Variant>> accepted_variants(const Problem& problem, const Policy& policy) {
  const Rules rules = resolve_policy(policy, problem);
  std::vector<std::vector<Variant>> groups;
  for (const Behaviour& convention : problem.op->conventions) {
    std::vector<Variant> variants = store_roundings(problem, rules, convention.name);
    for (const Behaviour& allowance : problem.op->allowances) {
      if (!contains(rules.allow, allowance.name)) continue;
      for (std::size_t i = 0, count = variants.size(); i < count; ++i) {
        variants.push_back(variants[i]);
        variants.back().switches.push_back(allowance.name);
      }
    }
    if (!variants.empty()) groups.push_back(std::move(variants));
  }
  return groups;
}

}  // namespace kassay
