// All the tensors of one call, on every rank.
#pragma once

#include <vector>

#include "kassay/compare/judge.h"
#include "kassay/harness/buffer.h"

namespace kassay {

class Workset {
 public:
  Workset(device::Device& device, const Problem& problem, const Placement& placement);

  [[nodiscard]] void* data(int rank, const std::string& tensor) const;

  // `problem` has the constructor's shapes, and its inputs are dense in memory.
  void load(const Problem& problem, Poison poison);
  // The outputs, and a finding for each tensor with a stray write.
  [[nodiscard]] Observed unload(const Problem& problem, Poison poison) const;

  void enqueue_copy_from(int rank, device::Stream& stream, const Workset& other);
  void enqueue_poison(int rank, device::Stream& stream);

 private:
  struct Entry {
    std::string input, output;  // either may be empty
    Buffer buffer;
  };
  std::vector<std::vector<Entry>> ranks_;
};

// The problem with its inputs dense in memory, where they are live.
Problem materialised(Problem problem);

// Throws device::OutOfMemory, with the size, unless `sets` worksets and their host copies fit.
void require_memory(device::Device& device, const Problem& problem, const Placement& placement, Index sets);

}  // namespace kassay
