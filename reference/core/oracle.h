// What an oracle yields: for a run of output elements, the exact values and what a right kernel may give.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "kassay/reference/core/interval.h"
#include "kassay/reference/core/tensor.h"

namespace kassay {

// All values are from before the last rounding, which the judge applies. interval.h has the special answers.
struct Expected {
  std::string_view output;
  Index first = 0;  // flat index
  std::span<const double> exact, lo, hi;

  // Where the op has a noise model, this run is one row of the noise test. `sigma` is each element's standard
  // deviation before the last rounding, or infinity to leave it out. `freedom` is the number of independent
  // errors that the row is worth: (tr C)² / tr C² for their correlation matrix C, or any lower estimate.
  std::span<const double> sigma;
  double freedom = 1;
  bool independent = false;  // The errors share nothing, and `freedom` is their number.
  double sharers = 1;        // This row's correlations with all rows, itself included, sum to at most this.

  // Set for a quantity that the oracle derives from the kernel's outputs, such as merged partials. It is
  // judged unrounded, `output` is a label for it, and golden files leave it out.
  std::span<const double> derived;
  const Shape* derived_shape = nullptr;
};

using Sink = std::function<void(const Expected&)>;

// An op bound to its inputs. Blocks are independent, are asked for from many threads, and run roughly in
// the order of the outputs. Together they yield each owned element once, in the same runs for every variant.
// A collective yields rank 0 alone. A block should take from 0.05 to 50 ms.
struct Oracle {
  Index blocks = 0;
  std::function<void(Index block, const Sink&)> expect;
};

// Storage for one Expected.
class IntervalRow {
 public:
  explicit IntervalRow(Index size) : size_(size), pitch_(size + kSkew), values_(3 * pitch_) {}

  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Interval operator[](Index i) const {
    return {values_[i], values_[pitch_ + i], values_[2 * pitch_ + i]};
  }
  void set(Index i, Interval x) {
    values_[i] = x.exact;
    values_[pitch_ + i] = x.lo;
    values_[2 * pitch_ + i] = x.hi;
  }

  // Sets every element to interval_at(i), in a loop that vectorises if that has no branches or calls.
  template <class IntervalAt>
  void fill(IntervalAt interval_at) {
    fill({0, size_}, interval_at);
  }
  template <class IntervalAt>
  void fill(Span part, IntervalAt interval_at) {
    const Index pitch = pitch_;
    double* const values = values_.data();
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (Index i = part.begin; i < part.end; ++i) {
      const Interval x = interval_at(i);
      values[i] = x.exact;
      values[pitch + i] = x.lo;
      values[2 * pitch + i] = x.hi;
    }
  }

  // Sets the elements where is_special(i) to interval_at(i). Quick where there are none.
  template <class IsSpecial, class IntervalAt>
  void patch(IsSpecial is_special, IntervalAt interval_at) {
    Index count = 0;
    for (Index i = 0; i < size_; ++i) count += is_special(i) ? 1 : 0;
    for (Index i = 0; count > 0 && i < size_; ++i) {
      if (is_special(i)) set(i, interval_at(i));
    }
  }

  [[nodiscard]] Expected as(std::string_view output, Index first) const {
    const std::span<const double> all = values_;
    return {output, first, all.first(size_), all.subspan(pitch_, size_), all.subspan(2 * pitch_, size_)};
  }

 private:
  // Keeps the three arrays of a power-of-two row out of one cache set.
  static constexpr Index kSkew = 24;

  Index size_, pitch_;
  std::vector<double> values_;
};

}  // namespace kassay
