#include "kassay/harness/overlap.h"

#include "kassay/harness/call/workset.h"
#include "kassay/harness/process/activity.h"

namespace kassay {
namespace {

// Of a problem's tensors. Less costs more to hand over than to do, and more is too much to hold beside a
// case.
constexpr double kFewestBytes = 0x1p20, kMostBytesAhead = 0x1.2p30;

std::optional<Problem> generate(const Job& job) {
  try {
    const Problem problem = job.problem(0);
    if (problem.bytes() < kFewestBytes || problem.bytes() > kMostBytesAhead) return std::nullopt;
    return materialised(problem);
  } catch (const std::exception&) {
    return std::nullopt;  // The job meets the error again when its turn comes, and reports it.
  }
}

}  // namespace

template <class Work>
auto Overlap::start(Work work) -> std::future<decltype(work())> {
  if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  {
    const std::scoped_lock lock(mutex_);
    queue_.emplace_back(std::move(task));
  }
  arrived_.notify_one();
  return result;
}

void Overlap::serve(const std::stop_token& stop) {
  claim_thread();
  while (true) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait(lock, stop, [this] { return !queue_.empty(); })) return;
    std::packaged_task<void()> task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    task();
  }
}

void Overlap::generate_ahead(const Job& job) {
  if (!job.source || job.op->own) return;
  generated_id_ = job.id;
  generated_ = start([job] { return generate(job); });
}

Job Overlap::with_inputs(Job job) {
  if (!generated_.valid() || generated_id_ != job.id) return job;
  if (std::optional<Problem> first = generated_.get()) {
    job.problem = [first = *std::move(first), lazy = job.problem](Index call) {
      return call == 0 ? first : lazy(call);
    };
  }
  return job;
}

std::future<Verdict> Overlap::judge_ahead(const Problem& problem, const Observed& observed,
                                          JudgeOptions judging) {
  // A user's reference may not be safe beside the kernel, and may run on its device.
  if (problem.bytes() < kFewestBytes || problem.op->own) return {};
  judging.diagnose = false;
  // Copies, because a fault in the next run ends the case before this does.
  return start([problem, observed, judging] { return judge(problem, observed, judging); });
}

}  // namespace kassay
