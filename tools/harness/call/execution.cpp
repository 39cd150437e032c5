#include "kassay/harness/call/execution.h"

namespace kassay {

Execution::Execution(const PreparedJob& prepared, const Launcher& launcher, const std::vector<Problem>& calls)
    : placement_(prepared.placement),
      launcher_(launcher),
      calls_(calls),
      working_(prepared.device, prepared.group, prepared.problem, placement_) {
  if (!is_queued(placement_)) return;
  for (Index call = 0; call < placement_.calls; ++call)
    staged_.emplace_back(prepared.device, prepared.group, prepared.problem, placement_);
}

void Execution::run_alone(const Problem& problem, Poison poison) {
  working_.load(problem, poison);
  launcher_.run_ranks([&](int rank) {
    launcher_.enqueue_workspace_poison(rank, poison);
    launcher_.enqueue(rank, working_);
  });
}

std::vector<Observed> Execution::run(Poison poison) {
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

void Execution::capture() {
  run_alone(calls_.front(), Poison::Finite);  // Kernels may compile and allocate at their first call.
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
