// Holds the outputs against one variant of the oracle.
#pragma once

#include <functional>
#include <vector>

#include "kassay/compare/judge.h"

namespace kassay {

// One judged run of elements, for those who need more than counts. `lo` and `hi` are rounded, and no wider
// than the noise allows. The sigma of `expected` has its drift and shifts in it.
struct JudgedRun {
  const Expected& expected;
  std::span<const double> got, lo, hi;
  std::span<const std::uint8_t> wrong;
  Index block = 0;
};

struct TrialOptions {
  bool stop_at_first_wrong = false;
  Index most_blocks = 0;                        // 0: as many as JudgeOptions says
  double least_share = 0;                       // of the blocks, even if that is more than `most_blocks`
  std::function<void(const JudgedRun&)> visit;  // called from many threads at once
  std::vector<Index> blocks;                    // If there are any, only these are judged.
};

struct Trial {
  std::vector<OutputFigures> outputs;
  std::vector<Finding> findings;
  double judged_share = 1;
  // Where the elements of OutputFigures::unseen() lie: with no bound, and with one that admits zeros.
  using Places = std::map<std::string, Spans, std::less<>>;
  Places unjudged, blind;
  std::vector<Index> blocks_with_unseen;

  [[nodiscard]] bool ok() const { return findings.empty(); }
};

// The outputs must have their declared shapes.
Trial run_trial(const Problem& problem, const Observed& observed, const Variant& variant,
                const JudgeOptions& options, const TrialOptions& trial_options = {});

}  // namespace kassay
