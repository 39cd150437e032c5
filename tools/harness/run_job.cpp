#include "kassay/harness/run_job.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/golden/file_error.h"
#include "kassay/harness/call/execution.h"
#include "kassay/harness/omitted_output.h"
#include "kassay/harness/overlap.h"
#include "kassay/harness/call/repeat.h"
#include "kassay/reference/formats/float_mode.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

struct CallOutcome {
  std::size_t call;
  Observed observed;
  std::future<Verdict> early;  // of the outputs alone, from before the second run
};

Verdict verdict_for(CallOutcome& outcome, const Problem& problem, const JudgeOptions& judging) {
  if (outcome.early.valid()) {
    Verdict early = outcome.early.get();
    if (early.ok() && outcome.observed.findings.empty() && outcome.observed.unwritten.empty()) return early;
  }
  return judge(problem, outcome.observed, judging);
}

// Everything that must be judged: each call's first run, and its second where that may differ and does.
std::vector<CallOutcome> observe(const Job& job, const PreparedJob& prepared, const Launcher& launcher,
                                 const std::vector<Problem>& calls, Overlap* overlap) {
  Execution execution(prepared, launcher, calls);
  // Several calls have other data as it is.
  if (const auto decoy = calls.size() == 1 ? decoy_for(job, prepared, !job.named) : std::nullopt)
    execution.run_alone(*decoy, Poison::Finite);
  std::vector<Observed> first = execution.run(Poison::NaN);
  std::vector<std::future<Verdict>> early(calls.size());
  for (std::size_t call = 0; overlap != nullptr && call < calls.size(); ++call)
    early[call] = overlap->judge_ahead(calls[call], first[call], prepared.judging);
  std::vector<Observed> second = execution.run(Poison::Finite);
  std::vector<Observed> third;
  std::vector<CallOutcome> outcomes;
  for (std::size_t call = 0; call < calls.size(); ++call) {
    // A write may equal one poison by chance, so the second run's stray writes count too.
    add_new_findings(first[call].findings, second[call].findings);
    const std::optional<Difference> difference = compare_runs(calls[call], first[call], second[call]);
    const bool may_differ = prepared.kernel.has(KASSAY_NONDETERMINISTIC);
    if (difference && !may_differ) {
      if (third.empty()) third = execution.run(Poison::NaN);
      first[call].findings.push_back(explain_difference(*difference, first[call], second[call], third[call]));
    }
    outcomes.push_back({call, first[call], std::move(early[call])});
    if (difference && may_differ) outcomes.push_back({call, second[call]});
  }
  return outcomes;
}

void run_and_judge(const Job& job, const RunOptions& options, const PreparedJob& prepared,
                   CaseResult& result) {
  const Placement& placement = prepared.placement;
  require_memory(prepared.device, prepared.group, prepared.problem, placement,
                 Execution::is_queued(placement) ? placement.calls + 1 : 1);
  const Launcher launcher(prepared.device, prepared.group, prepared.kernel, prepared.problem, placement,
                          options.watchdog);
  std::vector<Problem> calls{materialised(prepared.problem, prepared.group)};
  for (Index call = 1; call < placement.calls; ++call)
    calls.push_back(materialised(job.problem(call), prepared.group));
  std::vector<CallOutcome> outcomes =
      observe(job, prepared, launcher, calls, prepared.group.is_distributed() ? nullptr : options.overlap);
  prepared.group.leave_judging_to_leader();
  if (prepared.group.is_distributed()) {
    // The oracle reads every rank's input.
    for (Index call = 0; call < placement.calls; ++call) calls[call] = materialised(job.problem(call));
  }

  const CallOutcome* shown = &outcomes.front();
  Verdict verdict = verdict_for(outcomes.front(), calls.front(), prepared.judging);
  for (std::size_t i = 1; i < outcomes.size() && verdict.ok(); ++i) {
    Verdict next = verdict_for(outcomes[i], calls[outcomes[i].call], prepared.judging);
    verdict.conventions = common_conventions(verdict.conventions, next.conventions);
    if (next.ok()) continue;
    shown = &outcomes[i];
    verdict = std::move(next);
  }
  if (calls.size() > 1) {
    for (Finding& finding : verdict.findings) {
      finding.message = fmt::format("in call {} of {}, {}", shown->call + 1, calls.size(), finding.message);
    }
  }
  result.conclude(std::move(verdict));
  inspect(options, {job, calls[shown->call], placement, shown->observed, prepared.judging}, result);
}

}  // namespace

std::optional<Problem> decoy_for(const Job& job, const PreparedJob& prepared, bool in_suite) {
  const double most_bytes = in_suite ? 0x1p20 : 0x1p31;
  if (!job.source || prepared.problem.bytes() > most_bytes) return std::nullopt;
  return materialised(job.problem(1), prepared.group);
}

void inspect(const RunOptions& options, const JudgedCall& call, CaseResult& result) {
  const IeeeMode ieee;
  for (const auto& inspector : options.inspectors) inspector(call, result);
}

CaseResult attempt_job(Target& target, const Job& job, const RunOptions& options,
                       const std::function<void(const PreparedJob&, CaseResult&)>& body) {
  CaseResult result = job.blank_result();
  RankGroup group(job.op->collective ? options.ranks : nullptr);
  const auto refuse = [&](const std::string& reason) {
    if (job.named && !group.is_distributed()) throw InputError(job.id + ": " + reason);
    result.skip(reason);
  };
  try {
    const auto kernel = target.kernels.by_op.find(job.op->name);
    if (kernel == target.kernels.by_op.end()) throw Skipped("there is no kernel for " + job.op->name);
    const Problem problem = job.problem(0);
    if (group.is_distributed() && problem.world() != options.ranks->world()) {
      throw Skipped(fmt::format("the case has {} ranks, and the run {} processes", problem.world(),
                                options.ranks->world()));
    }
    const Placement placement = adapt(job.placement(problem), problem, kernel->second);
    JudgeOptions judging = options.judging;
    judging.sample_large = true;
    judging.policy =
        effective_policy(judging.policy, kernel->second.convention, *job.op, problem.slot_dtypes());
    body({*target.device, group, kernel->second, problem, placement, judging}, result);
  } catch (const CaseEnded&) {
    result.skip("another rank ended the case");
  } catch (const Skipped& skipped) {
    result.skip(skipped.what());
  } catch (const FileError&) {
    throw;
  } catch (const InputError& error) {
    refuse(error.what());
  } catch (const device::OutOfMemory& error) {
    refuse(error.what());
  } catch (const std::bad_alloc&) {
    refuse("the case does not fit in host memory");
  } catch (const KernelFailure& failure) {
    result.conclude({{{"kernel", "", failure.what()}}});
  } catch (const device::DeviceError& error) {
    result.conclude({{{"fault", "", error.what()}}});
  }
  return group.agree(result);
}

CaseResult run_job(Target& target, const Job& job, const RunOptions& options) {
  return run_without_omitted(job, [&](const Job& fitted) {
    return attempt_job(target, fitted, options, [&](const PreparedJob& prepared, CaseResult& result) {
      run_and_judge(fitted, options, prepared, result);
    });
  });
}

bool lost_device(const CaseResult& result) {
  return std::ranges::find(result.verdict.findings, "fault", &Finding::test) != result.verdict.findings.end();
}

}  // namespace kassay
