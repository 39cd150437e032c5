// All the tensors of one call, on every rank of this process.
#pragma once

#include <set>
#include <vector>

#include "kassay/compare/judge.h"
#include "kassay/harness/call/buffer.h"
#include "kassay/harness/process/ranks.h"

namespace kassay {

class Workset {
 public:
  // `group` outlives it.
  Workset(device::Device& device, RankGroup& group, const Problem& problem, const Placement& placement);

  [[nodiscard]] void* data(int rank, const std::string& tensor) const;

  // `problem` has the constructor's shapes, and its inputs are dense in memory.
  void load(const Problem& problem, Poison poison);
  // The outputs of all ranks, less the omitted ones, and a finding for each tensor with a stray write.
  [[nodiscard]] Observed unload(const Problem& problem, Poison poison,
                                const std::set<std::string>& omitted) const;

  // See Buffer. Both do nothing unless the placement has far gaps checked.
  void fill_far_gaps(Poison poison);
  [[nodiscard]] std::vector<Finding> check_far_gaps(Poison poison) const;
  [[nodiscard]] bool samples_gaps() const;

  void enqueue_copy_from(int rank, device::Stream& stream, const Workset& other);
  void enqueue_poison(int rank, device::Stream& stream);

 private:
  struct Entry {
    std::string input, output;  // either may be empty
    Buffer buffer;
  };

  // What `check` finds in the i-th tensor, on the first rank where it finds anything.
  [[nodiscard]] std::vector<Finding> on_every_rank(
      std::size_t i, const std::function<std::optional<Finding>(const Entry&)>& check) const;

  RankGroup* group_;
  bool collective_, far_gaps_checked_;
  std::map<int, std::vector<Entry>> ranks_;
};

// The problem with its inputs dense in memory, where they are live.
Problem materialised(Problem problem);
// The same, but the slices of other processes are never generated, and read as zero.
Problem materialised(Problem problem, const RankGroup& group);

// Throws device::OutOfMemory, with the size, unless `sets` worksets and their host copies fit.
void require_memory(device::Device& device, const RankGroup& group, const Problem& problem,
                    const Placement& placement, Index sets);

}  // namespace kassay
