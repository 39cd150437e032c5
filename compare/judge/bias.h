// The bias test: whether an output errs along its own sign by more than rounding explains. Its margin shrinks
// with the number of independent errors. docs/judging.md derives it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kassay/compare/judge/noise.h"

namespace kassay {

// Equal values have equal errors, wherever in an output they lie. This estimates Σ count² over the distinct
// values in fixed memory, from counters that each value moves up or down (Alon, Matias and Szegedy, 1996).
class EqualValues {
 public:
  void add(std::uint64_t hash) {
    for (int sketch = 0; sketch < kSketches; ++sketch, hash >>= 16)
      counters_[sketch * kCounters + hash / 2 % kCounters] += static_cast<Index>(hash % 2 * 2) - 1;
  }
  void merge(const EqualValues& other);
  [[nodiscard]] double squared_counts() const;

 private:
  // Two common values may cancel in one sketch, but hardly in both.
  static constexpr int kSketches = 2, kCounters = 512;
  std::vector<Index> counters_ = std::vector<Index>(kSketches * kCounters);
};

// What the rows of an output say of its bias only together. It counts in integers, so that the order of the
// threads does not matter.
class BiasLedger {
 public:
  EqualValues equal_values;

  void add_shifts(std::span<const double> shifts, const NoiseRow& row);
  void merge(const BiasLedger& other);
  // Sets the bias, its margin and its limit.
  void pool(const NoiseRows& all, NoiseFigures& figures) const;

 private:
  static constexpr double kUnit = 0x1p20;
  std::vector<Index> shifted_;  // Σ z·sign(exact) that each of Expected::shifts would give, times kUnit
};

}  // namespace kassay
