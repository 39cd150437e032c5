// `--explore`: random legal cases, drawn towards what the kernels accept.
#pragma once

#include "kassay/harness/explore/draws.h"
#include "kassay/harness/plan/selection.h"

namespace kassay {

// Which cases come depends on the seed, the stream and the earlier statuses, and never on the clock. So the
// ranks of a collective stay in step.
class Explorer {
 public:
  // Runs the case, and gives a skip if it got no verdict.
  using Run = std::function<Status(const Job&)>;

  // Explorers with another `stream` draw other cases. The selection outlives this.
  Explorer(const Selection& selection, const std::vector<const Op*>& ops, bool gpu, Index stream,
           std::function<Job(const Case&)> job_of);

  // The ops take turns for as long as `goes_on`, and each has at least one. An op leaves early if it has
  // failed often enough to show why, or if the kernel takes nothing. The jobs are tagged kDrawn.
  void explore(const Run& run, const std::function<bool()>& goes_on);

 private:
  struct Subject {
    Draws draws;
    // For each trait that no case taken has had, how many declined ones had it; -1 once one was taken.
    std::map<std::string, Index> declines;
    Index failures = 0, declined_in_a_row = 0;
  };

  std::optional<Job> next(Subject& subject);
  [[nodiscard]] std::optional<double> cost_of(const Subject& subject, const Case& c) const;
  bool fit(Subject& subject, Case& c);
  bool take_turn(Subject& subject, const Run& run);

  const Selection& selection_;
  bool gpu_;
  std::function<Job(const Case&)> job_of_;
  Dice dice_;
  std::vector<Subject> subjects_;
  std::set<std::string> seen_;
};

// Those that the selection names and that have a kernel; none unless it explores.
std::vector<const Op*> explored_ops(const Selection& selection, const TargetInfo& target);
// True for so many seconds from now.
std::function<bool()> for_seconds(double seconds);
std::uint64_t fresh_seed();

}  // namespace kassay
