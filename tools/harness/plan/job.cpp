#include "kassay/harness/plan/job.h"

#include "kassay/reference/support/input_error.h"

namespace kassay {

Job make_job(Case c, std::uint64_t seed, const Values& parameters) {
  for (auto& [name, text] : c.settings) {
    if (parameters.has(name))
      text = canonical_value(*find_named(c.op->parameters, name), parameters.word(name));
  }
  return {.id = c.id(),
          .op = c.op,
          .tags = c.tags,
          .source = c,
          .problem = [c, seed, parameters](Index call) { return instantiate(c, seed, parameters, call); },
          .placement = [c](const Problem& problem) { return place(problem, c.values()); }};
}

Policy effective_policy(Policy policy, const std::string& declared, const Op& op,
                        const std::vector<DType>& dtypes) {
  const Rules asked = resolve_policy({policy.convention}, op, dtypes);
  if (asked.conventions.empty() && asked.parameters.empty() &&
      asked.allow == resolve_policy({}, op, dtypes).allow) {
    policy.convention = declared;
  }
  return policy;
}

}  // namespace kassay
