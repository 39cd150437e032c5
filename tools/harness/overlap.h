// Work beside the device: while a case runs, the next one's inputs are generated and its own first run is
// judged.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "kassay/harness/plan/job.h"

namespace kassay {

// Not thread-safe. Its thread starts with the first work, so a process may fork while it is unused.
class Overlap {
 public:
  void generate_ahead(const Job& job);
  // The same job, with its inputs in memory if they were generated ahead.
  Job with_inputs(Job job);

  // Starts a verdict without a diagnosis. Not valid for a problem too small to be worth it.
  std::future<Verdict> judge_ahead(const Problem& problem, const Observed& observed, JudgeOptions judging);

 private:
  template <class Work>
  auto start(Work work) -> std::future<decltype(work())>;
  void serve(const std::stop_token& stop);

  std::string generated_id_;
  std::future<std::optional<Problem>> generated_;

  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<std::packaged_task<void()>> queue_;
  // It lasts, because a new thread would need a new team of OpenMP threads.
  std::jthread thread_;
};

}  // namespace kassay
