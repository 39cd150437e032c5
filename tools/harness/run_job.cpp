#include "kassay/harness/run_job.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/golden/file_error.h"
#include "kassay/harness/omitted_output.h"
#include "kassay/harness/repeat.h"
#include "kassay/reference/core/input_error.h"

namespace kassay {
namespace {

// Runs a case's calls. One call works on its own tensors. Several are queued with no wait between them, on
// one set of tensors: each call's inputs are copied in, its results are copied out, and NaN follows.
class Execution {
 public:
  Execution(const PreparedJob& prepared, const Launcher& launcher, const std::vector<Problem>& calls)
      : placement_(prepared.placement),
        launcher_(launcher),
        calls_(calls),
        working_(prepared.device, prepared.group, prepared.problem, placement_) {
    if (!is_queued(placement_)) return;
    for (Index call = 0; call < placement_.calls; ++call)
      staged_.emplace_back(prepared.device, prepared.group, prepared.problem, placement_);
  }

  static bool is_queued(const Placement& placement) {
    return placement.calls > 1 || placement.graph || placement.delay_microseconds > 0;
  }

  void run_alone(const Problem& problem, Poison poison) {
    working_.load(problem, poison);
    launcher_.run_ranks([&](int rank) {
      launcher_.enqueue_workspace_poison(rank, poison);
      launcher_.enqueue(rank, working_);
    });
  }

  // One result for each call.
  std::vector<Observed> run(Poison poison) {
    if (staged_.empty()) {
      run_alone(calls_.front(), poison);
      return {working_.unload(calls_.front(), poison)};
    }
    if (placement_.graph && replays_.empty()) capture();
    for (std::size_t call = 0; call < staged_.size(); ++call) staged_[call].load(calls_[call], poison);
    launcher_.run_ranks([&](int rank) { enqueue_calls(rank, poison); });
    std::vector<Observed> results;
    for (std::size_t call = 0; call < staged_.size(); ++call)
      results.push_back(staged_[call].unload(calls_[call], poison));
    return results;
  }

 private:
  void capture() {
    run_alone(calls_.front(), Poison::Finite);  // Kernels may compile and allocate at their first call.
    replays_.resize(launcher_.world());
    launcher_.run_ranks([&](int rank) {
      replays_[rank] = launcher_.stream(rank).capture([this, rank] { launcher_.enqueue(rank, working_); });
    });
  }

  void enqueue_calls(int rank, Poison poison) {
    // Lets the queue build up, so that work on any other stream runs before its inputs are there.
    constexpr int kHeadStartMicroseconds = 2000;
    device::Stream& stream = launcher_.stream(rank);
    working_.enqueue_poison(rank, stream);
    if (stream.handle() != nullptr) stream.delay(kHeadStartMicroseconds);
    for (int call = 0; call < std::ssize(staged_); ++call) {
      const bool late = placement_.delay_microseconds > 0 && (call + 1) % launcher_.world() == rank;
      if (late) stream.delay(placement_.delay_microseconds);
      working_.enqueue_copy_from(rank, stream, staged_[call]);
      launcher_.enqueue_workspace_poison(rank, poison);
      if (placement_.graph) {
        replays_[rank]();
      } else {
        launcher_.enqueue(rank, working_);
      }
      staged_[call].enqueue_copy_from(rank, stream, working_);
      working_.enqueue_poison(rank, stream);
    }
  }

  const Placement& placement_;
  const Launcher& launcher_;
  const std::vector<Problem>& calls_;
  Workset working_;
  std::vector<Workset> staged_;
  std::vector<std::function<void()>> replays_;
};

struct CallOutcome {
  std::size_t call;
  Observed observed;
};

// Everything that must be judged: each call's first run, and its second where that may differ and does.
std::vector<CallOutcome> observe(const Job& job, const PreparedJob& prepared, const Launcher& launcher,
                                 const std::vector<Problem>& calls) {
  constexpr double kDecoyBytes = 1 << 20;
  Execution execution(prepared, launcher, calls);
  // Other data at the same addresses first: a cached result or stale state then fails.
  if (job.source && !Execution::is_queued(prepared.placement) && prepared.problem.bytes() <= kDecoyBytes) {
    execution.run_alone(materialised(job.problem(1), prepared.group), Poison::Finite);
  }
  std::vector<Observed> first = execution.run(Poison::NaN);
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
    outcomes.push_back({call, first[call]});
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
  const std::vector<CallOutcome> outcomes = observe(job, prepared, launcher, calls);
  prepared.group.leave_judging_to_leader();
  if (prepared.group.is_distributed()) {
    // The oracle reads every rank's input.
    for (Index call = 0; call < placement.calls; ++call) calls[call] = materialised(job.problem(call));
  }

  const CallOutcome* shown = &outcomes.front();
  Verdict verdict = judge(calls.front(), shown->observed, prepared.judging);
  for (std::size_t i = 1; i < outcomes.size() && verdict.ok(); ++i) {
    Verdict next = judge(calls[outcomes[i].call], outcomes[i].observed, prepared.judging);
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
  for (const auto& inspect : options.inspectors)
    inspect({job, calls[shown->call], placement, shown->observed, prepared.judging}, result);
}

}  // namespace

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
    std::vector<DType> dtypes;
    for (const auto& [slot, dtype] : problem.slots) dtypes.push_back(dtype);
    judging.policy = effective_policy(judging.policy, kernel->second.convention, *job.op, dtypes);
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
