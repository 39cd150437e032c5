// Which variants of an op count as right: --convention and --allow.
#pragma once

#include <string>
#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay {

struct Policy {
  // A convention, as "round-then-gate", "round-once+ties-away" or "ties-away", or a library's preset.
  // Empty accepts every convention, and so does a name that the op at hand does not have.
  std::string convention;
  std::vector<std::string> allow;
};

// Throws InputError for a name that none of these ops knows.
void check_policy(const Policy& policy, const std::vector<const Op*>& ops);

// What a policy comes to for one op and its dtypes.
struct Rules {
  std::vector<std::string> conventions;  // empty: any
  std::vector<std::string> allow;
  Values parameters;  // from a preset
};
Rules resolve_policy(const Policy& policy, const Op& op, const std::vector<DType>& dtypes);
Rules resolve_policy(const Policy& policy, const Problem& problem);

// For each accepted convention, its variants from the plainest to the one that uses every allowance.
std::vector<std::vector<Variant>> accepted_variants(const Problem& problem, const Policy& policy);

}  // namespace kassay
