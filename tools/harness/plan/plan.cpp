#include "kassay/harness/plan/plan.h"

#include <fmt/core.h>

#include "kassay/harness/call/gaps.h"
#include "kassay/harness/plan/ignored.h"
#include "kassay/harness/plan/kernel_forms.h"
#include "kassay/reference/op/flush_subnormals.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// Memory that the case spans but does not use.
double unused_bytes(const Problem& problem, const Placement& placement) {
  double spanned = 0;
  for (const auto& [name, layout] : placement.layouts) {
    if (!placement.aliases.contains(name))
      spanned += static_cast<double>(buffer_bytes(layout, problem.type(name).dtype));
  }
  return spanned * static_cast<double>(problem.world()) - problem.bytes();
}

bool checks_far_gaps(const Problem& problem, const Placement& placement, Sampling sampling) {
  // Gaps are read three times: after the decoy and after both runs. Two cores read at least 3 GB/s.
  constexpr double kInAMinute = 60e9;
  const double unused = unused_bytes(problem, placement);
  if (sampling != Sampling::Never) return sampling == Sampling::PastAMinute && unused <= kInAMinute;
  if (unused <= kMostGapBytes) return true;
  throw InputError(
      fmt::format("its gaps hold {}, and {} can be checked; --sample checks them beside the rows",
                  format_bytes(unused), format_bytes(kMostGapBytes)));
}

}  // namespace

Plan make_plan(const Job& job, Target& target, RankGroup& group, const RunOptions& options) {
  const auto found = target.kernels.by_op.find(job.op->name);
  if (found == target.kernels.by_op.end()) throw Skipped("there is no kernel for " + job.op->name);
  Plan plan{job, *target.device, group, found->second, job.problem(0), {}, options.judging};
  const Problem& problem = plan.problem;
  if (group.is_distributed() && problem.world() != options.ranks->world()) {
    throw Skipped(fmt::format("the case has {} ranks, and the run {} processes", problem.world(),
                              options.ranks->world()));
  }
  JudgeOptions& judging = plan.judging;
  judging.policy = effective_policy(judging.policy, plan.kernel.convention, *job.op, problem.slot_dtypes());
  if (target.device->info().architecture == "gfx90a") judging.policy.allow.push_back(kFlushSubnormals.name);
  judging.suspects = job.suspects;
  if (judging.sampling == Sampling::Never && !job.is_users_own()) judging.sampling = Sampling::PastAMinute;

  if (!job.named) decline_other_forms(plan.kernel, problem);
  plan.placement = adapt(job.placement(problem), problem, plan.kernel);
  Values fixed = resolve_policy(judging.policy, problem).parameters;
  fixed.update(options.parameters);
  decline_what_is_ignored(plan.kernel, problem, fixed);
  plan.placement.far_gaps_checked = checks_far_gaps(problem, plan.placement, judging.sampling);
  return plan;
}

std::optional<Problem> decoy_for(const Plan& plan, double most_bytes) {
  if (!plan.job.source || plan.problem.bytes() > most_bytes) return std::nullopt;
  return materialised(plan.job.problem(1), plan.group);
}

}  // namespace kassay
