// What an oracle yields: for a run of output elements, the exact values and what a right kernel may give.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "kassay/reference/error/interval.h"
#include "kassay/reference/formats/tensor.h"
#include "kassay/reference/support/scratch.h"
#include "kassay/reference/support/vector_loop.h"

namespace kassay {

inline double total_deviation(double sigma, double drift, double shift) {
  return std::sqrt(sigma * sigma + drift * drift + shift * shift);
}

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
  bool independent = false;   // The errors share nothing, and `freedom` is their number.
  double sharers = 1;         // This row's correlations with all rows, itself included, sum to at most this.
  double aligned = 1;         // At most this share of that sum lies along the signs of the exact values.
  std::uint64_t kinship = 0;  // Unless it is 0, rows that have the same one may have the same errors.
  // With `sigma`: a bound on each element's mean error, the part that no number of elements averages out.
  // Empty if there is none.
  std::span<const double> drift;
  // With `sigma`, which leaves them out: the relative error of a factor that the whole run shares, for each
  // way to compute it that the variant permits. A kernel keeps to one way, so every run lists the same ways.
  std::span<const double> shifts;

  // Set for a quantity that the oracle derives from the kernel's outputs, such as merged partials. It is
  // judged unrounded, `output` is a label for it, and golden files leave it out.
  std::span<const double> derived;
  const Shape* derived_shape = nullptr;
  std::string_view derived_from;  // the output whose errors it shows

  [[nodiscard]] double largest_shift() const {
    double largest = 0;
    for (const double shift : shifts) largest = at_least(largest, std::fabs(shift));
    return largest;
  }
  // Each element's sigma, drift and largest shift together. Empty if there is no noise model.
  [[nodiscard]] std::vector<double> deviations() const {
    std::vector<double> all(sigma.size());
    const double shift = largest_shift();
    for (std::size_t i = 0; i < all.size(); ++i)
      all[i] = total_deviation(sigma[i], drift.empty() ? 0 : drift[i], shift * exact[i]);
    return all;
  }
};

using Sink = std::function<void(const Expected&)>;

// An op bound to its inputs. Blocks are independent, are asked for from many threads, and run roughly in
// the order of the outputs. Together they yield each owned element once, in the same runs for every variant.
// A collective yields rank 0 alone. A block should take from 0.05 to 50 ms.
struct Oracle {
  Index blocks = 0;
  std::function<void(Index block, const Sink&)> expect;
};

// Intervals that lie elsewhere. Small enough for a loop to capture by value.
class IntervalView {
 public:
  IntervalView(const double* exact, const double* lo, const double* hi, Index size)
      : exact_(exact), lo_(lo), hi_(hi), size_(size) {}
  // Values that are known exactly.
  explicit IntervalView(std::span<const double> x)
      : IntervalView(x.data(), x.data(), x.data(), std::ssize(x)) {}

  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Interval operator[](Index i) const { return {exact_[i], lo_[i], hi_[i]}; }

 private:
  const double *exact_, *lo_, *hi_;
  Index size_;
};

// Storage for one Expected.
class IntervalRow {
 public:
  // All zeros.
  explicit IntervalRow(Index size) : size_(size), pitch_(pitch_for(size)), values_(3 * pitch_, 0.0) {}
  template <class IntervalAt>
  IntervalRow(Index size, IntervalAt interval_at) : IntervalRow(size, Unset{}) {
    fill(interval_at);
  }
  // For a caller that sets every element.
  static IntervalRow unset(Index size) { return {size, Unset{}}; }

  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Interval operator[](Index i) const { return view()[i]; }
  [[nodiscard]] IntervalView view() const {
    const double* values = values_.data();
    return {values, values + pitch_, values + 2 * pitch_, size_};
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
    vector_loop([part, interval_at, pitch = pitch_, values = values_.data()] {
      KASSAY_INDEPENDENT_ITERATIONS
      for (Index i = part.begin; i < part.end; ++i) {
        const Interval x = interval_at(i);
        values[i] = x.exact;
        values[pitch + i] = x.lo;
        values[2 * pitch + i] = x.hi;
      }
    });
  }

  // Sets the elements where is_special(i) to interval_at(i). Quick where there are none.
  template <class IsSpecial, class IntervalAt>
  void patch(IsSpecial is_special, IntervalAt interval_at) {
    if (count_where(size_, is_special) == 0) return;
    for (Index i = 0; i < size_; ++i) {
      if (is_special(i)) set(i, interval_at(i));
    }
  }

  [[nodiscard]] Expected as(std::string_view output, Index first) const {
    const std::span<const double> all = values_;
    return {output, first, all.first(size_), all.subspan(pitch_, size_), all.subspan(2 * pitch_, size_)};
  }

 private:
  struct Unset {};
  IntervalRow(Index size, Unset /*tag*/) : size_(size), pitch_(pitch_for(size)), values_(3 * pitch_) {}

  // Whole cache lines, and three more to keep the arrays of a power-of-two row out of one cache set.
  static constexpr Index pitch_for(Index size) { return (ceil_div(size, 8) + 3) * 8; }

  Index size_, pitch_;
  Scratch values_;
};

// Combines term_at(i) over `part`, starting from zeros, with `exact`, `lo` and `hi` each on their own. The
// order is fixed, whatever the width of the vectors.
template <class TermAt, class Combine>
Interval fold(Span part, TermAt term_at, Combine combine) {
  return vector_loop([=] {
    constexpr Index kLanes = 16;
    std::array<double, kLanes> exact{}, lo{}, hi{};
    for (Index first = part.begin; first < part.end; first += kLanes) {
      const auto add_lanes = [&](Index lanes) {
        for (Index lane = 0; lane < lanes; ++lane) {
          const Interval term = term_at(first + lane);
          exact[lane] = combine(exact[lane], term.exact);
          lo[lane] = combine(lo[lane], term.lo);
          hi[lane] = combine(hi[lane], term.hi);
        }
      };
      part.end - first >= kLanes ? add_lanes(kLanes) : add_lanes(part.end - first);
    }
    Interval total{};
    for (Index lane = 0; lane < kLanes; ++lane)
      total = {combine(total.exact, exact[lane]), combine(total.lo, lo[lane]), combine(total.hi, hi[lane])};
    return total;
  });
}

}  // namespace kassay
