// Calls a kernel: its plan, its scratch memory, and one stream and thread for each rank.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "kassay/harness/plan/plan.h"

namespace kassay {

// Everything here throws Skipped if the kernel declines, and KernelFailure or device::DeviceError if it
// fails.
class Launcher {
 public:
  // The plan outlives it.
  explicit Launcher(const Plan& plan);

  [[nodiscard]] int world() const { return static_cast<int>(problem_.world()); }
  [[nodiscard]] device::Stream& stream(int rank) const { return *ranks_.at(rank).stream; }

  void enqueue_workspace_poison(int rank, Poison poison) const;
  void enqueue(int rank, const Workset& tensors);
  // Runs `work` for all ranks of this process at once, and waits for the device.
  void run_ranks(const std::function<void(int rank)>& work) const;

  // For when the kernel has run on the data that is still to come: a decline is then a failure.
  void forbid_declining() { may_decline_ = false; }
  // The optional outputs that the kernel does not give, once it has run.
  [[nodiscard]] const std::set<std::string>& omitted() const { return omitted_.value(); }

 private:
  struct Rank {
    device::Device* device;
    std::unique_ptr<device::Stream> stream;
    device::Memory workspace, peer, fault;
  };

  // Fills in the call, hands it over, and throws unless the answer is KASSAY_OK. Gives the omitted outputs.
  std::set<std::string> call(int rank, const Workset* tensors,
                             const std::function<kassay_status(const KernelCall&)>& function) const;
  void check_faults() const;

  RankGroup& group_;
  const Kernel& kernel_;
  const Problem& problem_;
  std::vector<kassay_tensor> tensors_;
  std::vector<kassay_parameter> parameters_;
  kassay_plan needs_{};
  std::map<int, Rank> ranks_;
  bool may_decline_ = true;
  std::mutex mutex_;
  std::optional<std::set<std::string>> omitted_;
};

}  // namespace kassay
