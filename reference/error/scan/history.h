// What the error of a scan depends on besides its state: the decays so far, and whether its inputs repeat.
#pragma once

#include <cstdint>
#include <unordered_set>
#include <vector>

#include "kassay/reference/error/scan/recurrence.h"

namespace kassay::scan {

// Turns one head's step sizes into Steps.
class DecayHistory {
 public:
  DecayHistory(double a, Index chunk) : a_(a), falls_(chunk) {}

  // For tokens of earlier sequences that may share a chunk with this one.
  void skip(const Value& d);
  std::vector<Step> take(const Value& d);

 private:
  // Gives Σ|A·d| over the last Q tokens.
  double add(double exponent);

  double a_;
  std::vector<double> falls_;
  std::size_t next_ = 0;
  double sum_ = 0, memory_ = 0;
};

// Tells whether rows of B or C repeat or are constant. Their rounding errors would then line up, and no noise
// model holds.
class Repeats {
 public:
  void add(const Matrix& rows);
  [[nodiscard]] bool are_common() const;

 private:
  std::unordered_set<std::uint64_t> seen_;
  Index count_ = 0, repeats_ = 0;
};

}  // namespace kassay::scan
