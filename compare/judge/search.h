// Looks among the accepted variants for those that explain the outputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kassay/compare/judge/trial.h"

namespace kassay {

// As accepted_variants() gives them.
using VariantGroups = std::vector<std::vector<Variant>>;

struct Explanation {
  Variant variant;
  Trial trial;               // has no finding; its resolutions hold for all accepted variants together
  std::string inconclusive;  // why that shows nothing; empty if it does
  std::vector<std::string> conventions;  // all under which nothing fails
  std::string cost;                      // of `variant`, unless one of those costs nothing
};

// Nothing if every variant fails. One that is conclusive goes first, then one that needs no allowance, and
// then one that judges more.
std::optional<Explanation> explain_outputs(const Problem& problem, const Observed& observed,
                                           const JudgeOptions& options, const VariantGroups& groups);

// The variant to report a failure against: the one with the fewest wrong or unseen elements in a sample.
const Variant& closest_variant(const Problem& problem, const Observed& observed, const JudgeOptions& options,
                               const VariantGroups& groups);

}  // namespace kassay
