// A rank's part in an MPI job.
#pragma once

#include "kassay/harness/process/worker.h"

namespace kassay {

// How many processes mpirun or srun started along with this one, by its environment; 1 if neither did.
int launched_processes();

// The child that held this rank's place in the job crashed or hung.
struct RankLost : std::runtime_error {
  explicit RankLost(Mishap why) : std::runtime_error(outcome_of(why).reason()), mishap(std::move(why)) {}
  [[nodiscard]] ExitStatus exit_status() const {
    return outcome_of(mishap).status == Status::Fail ? kFailed : kNothingVerified;
  }

  Mishap mishap;
};

// MPI starts threads and may open a GPU, so a process that has joined it can fork no worker, and a worker
// that crashed could not join again. So one more child joins, and stays: it passes this process's messages
// on, and runs the collectives, whose kernels need MPI in their own process.
class RankProcess final : public Ranks {
 public:
  // Runs in the child.
  using Serve = std::function<std::string(Ranks&, const std::string& request)>;

  // Throws InputError if MPI is not to be had, or has not launched_processes() ranks.
  explicit RankProcess(Serve serve);

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int world() const override { return world_; }
  // These throw RankLost and Interrupted.
  std::vector<std::string> all_gather(std::string_view bytes) override;
  // Its kernels may run for `seconds` at a stretch.
  std::string serve(const std::string& request, double seconds);
  // Without this, the launcher takes the end of the process for a crash.
  void leave();

 private:
  std::string answer(const std::string& request);
  std::string ask(char kind, std::string_view body, double seconds = kInfinity);

  Serve serve_;
  std::unique_ptr<Ranks> joined_;  // in the child
  std::optional<Worker> child_;
  int rank_ = 0, world_ = launched_processes();
};

}  // namespace kassay

// What libkassay_mpi.so exports. Deleting the result leaves the job.
extern "C" __attribute__((visibility("default"))) kassay::Ranks* kassay_join_mpi();
