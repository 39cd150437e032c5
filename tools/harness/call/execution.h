// Runs a case's calls. One call works on its own tensors. Several are queued with no wait between them, on
// one set of tensors: each call's inputs are copied in, its results are copied out, and NaN follows.
#pragma once

#include "kassay/harness/call/launcher.h"

namespace kassay {

class Execution {
 public:
  // The arguments outlive it.
  Execution(const Plan& plan, Launcher& launcher);

  static bool is_queued(const Placement& placement) {
    return placement.calls > 1 || placement.graph || placement.delay_microseconds > 0;
  }

  // One plain call, whatever the placement says.
  Observed run_alone(const Problem& problem, Poison poison);
  // One result for each call. A kernel whose graph is to be captured has run alone before.
  std::vector<Observed> run(const std::vector<Problem>& calls, Poison poison);
  [[nodiscard]] bool samples_gaps() const { return working_.samples_gaps(); }

 private:
  void capture();
  void enqueue_calls(int rank, Poison poison);

  const Placement& placement_;
  Launcher& launcher_;
  Workset working_;
  std::vector<Workset> staged_;
  std::vector<std::function<void()>> replays_;
};

}  // namespace kassay
