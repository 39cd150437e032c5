// Runs a case's calls. One call works on its own tensors. Several are queued with no wait between them, on
// one set of tensors: each call's inputs are copied in, its results are copied out, and NaN follows.
#pragma once

#include "kassay/harness/run_job.h"

namespace kassay {

class Execution {
 public:
  Execution(const PreparedJob& prepared, const Launcher& launcher, const std::vector<Problem>& calls);

  static bool is_queued(const Placement& placement) {
    return placement.calls > 1 || placement.graph || placement.delay_microseconds > 0;
  }

  void run_alone(const Problem& problem, Poison poison);
  // One result for each call.
  std::vector<Observed> run(Poison poison);

 private:
  void capture();
  void enqueue_calls(int rank, Poison poison);

  const Placement& placement_;
  const Launcher& launcher_;
  const std::vector<Problem>& calls_;
  Workset working_;
  std::vector<Workset> staged_;
  std::vector<std::function<void()>> replays_;
};

}  // namespace kassay
