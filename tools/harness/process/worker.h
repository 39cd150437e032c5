// Runs jobs in a child process, so that a crash, a device fault or a hang costs one case.
#pragma once

#include <sys/types.h>

#include "kassay/harness/process/channel.h"
#include "kassay/harness/run_job.h"

namespace kassay {

// The user pressed Ctrl-C, or the program was told to end.
struct Interrupted : std::runtime_error {
  Interrupted() : std::runtime_error("interrupted") {}
};

// From here on SIGINT and SIGTERM make throw_if_interrupted() throw; a second one ends the program.
void catch_interrupts();
void throw_if_interrupted();

struct WorkerTask {
  std::function<Target()> open;                                         // in the child
  std::function<std::vector<Job>(const TargetInfo&)> jobs;              // in both, and must agree
  std::function<CaseResult(Target&, const Job&, const Watchdog&)> run;  // in the child
  // Seconds that kernels may run at a stretch. By default 60 on a GPU and 600 elsewhere.
  std::optional<double> timeout;
  bool in_process = false;  // for debuggers and sanitizers: no child, and no time limit
  // For cases beyond the list, which the shrinker makes up. In both.
  std::function<Job(const Case&, const TargetInfo&)> job_of;
  // For Worker::ask. In the child.
  std::function<std::string(const std::string& request, const Watchdog&)> answer;
  // If set, it generates the inputs of the job that Worker::run names as the next.
  std::shared_ptr<Overlap> overlap;
};

inline double default_timeout(const TargetInfo& target) { return target.gpu ? 60 : 600; }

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
  // Starts a new child if the last one is gone. Throws InputError and Interrupted.
  CaseResult run(std::size_t job, std::optional<std::size_t> next = {});
  // The same for a case beyond the list, whose kernel may take `seconds` at most.
  CaseResult run(const Case& c, double seconds);
  // What task.answer gives, or else why there is none. It starts no new child.
  std::optional<std::string> ask(const std::string& request, double seconds, Finding& failure);
  // Ends the child, and says how it ended.
  std::string stop();

 private:
  CaseResult request(char kind, const std::string& body, const Job& job, double seconds);
  void start();
  [[nodiscard]] bool has_ended() const;
  // The child's next answer, or else why there is none.
  std::optional<Channel::Message> await(Finding& failure, double seconds = kInfinity);

  WorkerTask task_;
  TargetInfo info_;
  std::vector<Job> jobs_;
  std::optional<Target> local_;
  std::optional<Channel> channel_;
  pid_t child_ = 0;
};

}  // namespace kassay
