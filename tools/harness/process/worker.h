// Runs jobs in a child process, so that a crash, a device fault or a hang costs one case.
#pragma once

#include <sys/types.h>

#include <variant>

#include "kassay/compare/diagnosis/cross_examination.h"
#include "kassay/harness/mishap.h"
#include "kassay/harness/process/channel.h"
#include "kassay/harness/process/keeper.h"
#include "kassay/harness/run_job.h"

namespace kassay {

// From here on SIGINT, SIGTERM and SIGHUP make throw_if_interrupted() throw; a second one ends the program.
void catch_interrupts();
void throw_if_interrupted();

struct WorkerTask {
  std::function<Target()> open;                             // in the child
  std::function<std::vector<Job>(const TargetInfo&)> jobs;  // in both, and must agree
  RunOptions options;
  // Seconds that kernels may run at a stretch, or take to load. See default_timeout().
  std::optional<double> timeout;
  bool in_process = false;  // for debuggers and sanitizers: no child, and no time limit
  // For cases beyond the list, which the shrinker makes up. In both.
  std::function<Job(const Case&, const TargetInfo&)> job_of;
  // For Worker::ask. In the child.
  std::function<std::string(const std::string& request)> answer;
  // Whether the child has an Overlap, which generates the inputs of the job that Worker::run names as next.
  bool overlaps = false;
  // Seconds without progress after which kassay's own work counts as hung, unless `timeout` is longer.
  double patience = 600;
};

inline constexpr double kLongTimeout = 600;  // for loading, and for kernels that are not on a GPU
inline double default_timeout(const TargetInfo& target) { return target.gpu ? 60 : kLongTimeout; }

// The child is forked, and neither a GPU runtime nor OpenMP survives that: the calling process must have
// used neither.
class Worker {
 public:
  // Throws what task.open() throws.
  explicit Worker(WorkerTask task);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

  [[nodiscard]] const TargetInfo& info() const { return info_; }
  [[nodiscard]] const std::vector<Job>& jobs() const { return jobs_; }
  [[nodiscard]] Job job_of(const Case& c) const { return task_.job_of(c, info_); }
  // Starts a new child if the last one is gone. Throws InputError and Interrupted.
  CaseResult run(std::size_t job, std::optional<std::size_t> next = {});
  // The same for a case beyond the list, whose kernel may take `seconds` at most.
  CaseResult run(const Case& c, double seconds, const Suspects& suspects = {});
  // Runs a job of the list again, to hear these causes.
  CaseResult retry(std::size_t job, const Suspects& suspects);
  // What task.answer gives, or else why there is none. It starts no new child.
  std::variant<std::string, Mishap> ask(const std::string& request, double seconds);
  // Ends the child, and every process that stems from it.
  void stop();

 private:
  CaseResult request(char kind, const std::string& body, const Job& job, double seconds);
  void start();
  [[nodiscard]] bool has_ended() const;
  // The child's next answer, or else why there is none. Then the child has been stopped.
  std::variant<std::string, Mishap> await(double seconds = kInfinity);
  [[nodiscard]] double limit_for(Stage stage, double seconds) const;
  Mishap explain_death();

  WorkerTask task_;
  TargetInfo info_;
  std::vector<Job> jobs_;
  std::optional<Reaper> reaper_;
  std::optional<Target> local_;
  std::optional<Channel> channel_;
  std::shared_ptr<Activity> activity_;
  pid_t keeper_ = 0;
};

}  // namespace kassay
