#include "kassay/harness/call/execution.h"

#include "kassay/harness/process/worker.h"

namespace kassay {

Execution::Execution(const Plan& plan, Launcher& launcher)
    : placement_(plan.placement),
      launcher_(launcher),
      working_(plan.device, plan.group, plan.problem, placement_) {
  if (!is_queued(placement_)) return;
  for (Index call = 0; call < placement_.calls; ++call)
    staged_.emplace_back(plan.device, plan.group, plan.problem, placement_);
}

Observed Execution::run_alone(const Problem& problem, Poison poison) {
  throw_if_interrupted();  // With no worker process, nothing else looks until the case ends.
  working_.fill_far_gaps(poison);
  working_.load(problem, poison);
  launcher_.run_ranks([&](int rank) {
    launcher_.enqueue_workspace_poison(rank, poison);
    launcher_.enqueue(rank, working_);
  });
  Observed observed = working_.unload(problem, poison, launcher_.omitted());
  add_new_findings(observed.findings, working_.check_far_gaps(poison));
  return observed;
}

std::vector<Observed> Execution::run(const std::vector<Problem>& calls, Poison poison) {
  if (staged_.empty()) return {run_alone(calls.front(), poison)};
  if (placement_.graph && replays_.empty()) capture();
  working_.fill_far_gaps(poison);
  for (std::size_t call = 0; call < staged_.size(); ++call) staged_[call].load(calls[call], poison);
  launcher_.run_ranks([&](int rank) { enqueue_calls(rank, poison); });
  std::vector<Observed> results;
  for (std::size_t call = 0; call < staged_.size(); ++call)
    results.push_back(staged_[call].unload(calls[call], poison, launcher_.omitted()));
  // Far gaps are not copied out after each call.
  std::vector<Finding> far = working_.check_far_gaps(poison);
  for (Finding& finding : far) finding.message.insert(0, calls.size() > 1 ? "or before it, " : "");
  add_new_findings(results.back().findings, far);
  return results;
}

void Execution::capture() {
  replays_.resize(launcher_.world());
  launcher_.run_ranks([&](int rank) {
    replays_[rank] = launcher_.stream(rank).capture([this, rank] { launcher_.enqueue(rank, working_); });
  });
}

void Execution::enqueue_calls(int rank, Poison poison) {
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

}  // namespace kassay
