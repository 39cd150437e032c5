// Calls a kernel: its plan, its scratch memory, and one stream and thread for each rank.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "kassay/harness/call/workset.h"

namespace kassay {

// The kernel reported a failure.
struct KernelFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Told when kernels start and stop running, so that a hang can be timed from outside.
using Watchdog = std::function<void(bool running)>;

// Everything here throws Skipped if the kernel declines, and KernelFailure or device::DeviceError if it
// fails.
class Launcher {
 public:
  // The arguments outlive it.
  Launcher(device::Device& device, RankGroup& group, const Kernel& kernel, const Problem& problem,
           const Placement& placement, const Watchdog& watchdog);

  [[nodiscard]] int world() const { return static_cast<int>(problem_.world()); }
  [[nodiscard]] device::Stream& stream(int rank) const { return *ranks_.at(rank).stream; }

  void enqueue_workspace_poison(int rank, Poison poison) const;
  void enqueue(int rank, const Workset& tensors) const;
  // Runs `work` for all ranks of this process at once, and waits for the device.
  void run_ranks(const std::function<void(int rank)>& work) const;

 private:
  struct Rank {
    device::Device* device;
    std::unique_ptr<device::Stream> stream;
    device::Memory workspace, peer, fault;
  };

  // Fills in the call, hands it over, and throws unless the answer is KASSAY_OK.
  void call(int rank, const Workset* tensors,
            const std::function<kassay_status(const kassay_call&)>& function) const;
  void check_faults() const;

  RankGroup& group_;
  const Kernel& kernel_;
  const Problem& problem_;
  const Watchdog& watchdog_;
  std::vector<kassay_tensor> tensors_;
  std::vector<kassay_parameter> parameters_;
  kassay_plan plan_{};
  std::map<int, Rank> ranks_;
};

}  // namespace kassay
