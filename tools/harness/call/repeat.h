// What the runs of one case, with different poison, say about each other.
#pragma once

#include <optional>

#include "kassay/compare/judge.h"
#include "kassay/harness/call/buffer.h"

namespace kassay {

struct Difference {
  std::string output;
  Index first = 0, count = 0;
};

// Marks the elements that hold their poison after both runs as unwritten, in both. Gives the first output
// in which other elements differ. `nan_run` had Poison::NaN, and `finite_run` Poison::Finite.
std::optional<Difference> compare_runs(const Problem& problem, Observed& nan_run, Observed& finite_run);

bool same_outputs(const Observed& a, const Observed& b);

// What further runs say of a difference. A kernel with a race may give only two results, so a few runs can
// follow the poison by chance.
class Recurrence {
 public:
  // With each poison in turn. A race follows it so long with a chance of at most 2^-16.
  static constexpr int kMostRuns = 16;

  // The problem outlives it.
  Recurrence(const Problem& problem, Difference difference, const Observed& nan_run,
             const Observed& finite_run);

  void add(const Observed& again, Poison poison);
  // Whether another run could change the finding.
  [[nodiscard]] bool is_open() const;
  // Whether only the first run differed.
  [[nodiscard]] bool has_settled() const { return settled_; }
  [[nodiscard]] Finding finding() const;

 private:
  const Problem& problem_;
  Difference difference_;
  Tensor with_nan_, with_numbers_;
  int runs_ = 0;
  bool follows_poison_ = true, settled_ = true;
};

}  // namespace kassay
