// An array of numbers as a right kernel may hold them. The rules of this folder take and give these.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kassay/reference/error/fields.h"
#include "kassay/reference/error/interval.h"
#include "kassay/reference/support/vector_loop.h"

namespace kassay {

// In a rule with several operands, one column stands for every column, and fewer rows are repeated in turn.
struct Extent {
  Index rows = 1, columns = 1;

  [[nodiscard]] Index size() const { return rows * columns; }
  bool operator==(const Extent&) const = default;
};

// What is known of one element.
enum class State : std::uint8_t {
  Ordinary,   // finite, and inside fp32's range
  MayBeNaN,   // NaN, or inside its interval
  Overflows,  // Part of its interval is past fp32's range, and there it may be an infinity.
  Infinite,   // an infinity of known sign, or NaN if the centre is
  NaN,
  AnyValue,  // The op defines no answer.
  Unjudged,  // There is an answer, but no bound.
};

inline bool is_ordinary(Interval x) {
  return (Index{x.lo >= -kF32Max} & Index{x.hi <= kF32Max} & Index{!std::isnan(x.exact)}) != 0;
}
State state_of(Interval x);

// An element's error as a random variable. It says more than the interval does behind many roundings.
struct Noise {
  double own = 0;     // the variance that it shares with no other element
  double shared = 0;  // a deviation that others have too, with the sign that it has here
  double drift = 0;   // a bound on the mean

  [[nodiscard]] double variance() const { return own + shared * shared; }
};

// Each element has a centre, which is its value in exact arithmetic, and an interval, which includes what
// flushing a subnormal would leave. A Value never changes, and is cheap to copy.
class Value {
 public:
  Value() = default;
  // A constant, which a kernel may hold in fp32.
  Value(double constant);  // NOLINT(google-explicit-constructor): formulas mix values and constants
  // For rules. `bounds` holds the centres alone if they are exact; else lo and hi follow.
  Value(Extent extent, Fields bounds, bool ordinary, Fields noise = {})
      : extent_(extent), bounds_(std::move(bounds)), noise_(std::move(noise)), ordinary_(ordinary) {}

  // Numbers that a kernel is given.
  static Value read(const Tensor& tensor, Index first, Extent extent);
  static Value given(std::span<const double> numbers, Extent extent);
  // One row.
  static Value decoded(DType type, std::span<const std::byte> bits);
  // `centres` has one field.
  static Value given(Fields centres, Extent extent);
  // From interval_at(flat index), in a loop that vectorises if that has no branches or calls. The caller
  // answers for flushed subnormals.
  template <class IntervalAt>
  static Value of(Extent extent, IntervalAt interval_at);

  [[nodiscard]] Extent extent() const { return extent_; }
  [[nodiscard]] Index size() const { return extent_.size(); }
  // Every interval is a point.
  [[nodiscard]] bool exact() const { return bounds_.count() == 1; }
  // True only if every element is State::Ordinary.
  [[nodiscard]] bool ordinary() const { return ordinary_; }

  [[nodiscard]] const double* centres() const { return bounds_[0]; }
  [[nodiscard]] const double* lo() const { return bounds_[exact() ? 0 : 1]; }
  [[nodiscard]] const double* hi() const { return bounds_[exact() ? 0 : 2]; }
  [[nodiscard]] Interval operator[](Index i) const { return {centres()[i], lo()[i], hi()[i]}; }

  // Noise costs several times what intervals do, so a rule tracks it only if an operand has it.
  [[nodiscard]] bool has_noise() const { return noise_.count() > 0; }
  // Starts tracking. Nothing is known of the error so far, so all of it counts as drift.
  [[nodiscard]] Value with_noise() const;
  // With noise_at(flat index) as its noise.
  template <class NoiseAt>
  [[nodiscard]] Value with_noise(NoiseAt noise_at) const;
  [[nodiscard]] Value without_noise() const { return {extent_, bounds_, ordinary_}; }
  // These two need has_noise(). The fields are own, shared and drift.
  [[nodiscard]] const Fields& noise_fields() const { return noise_; }
  [[nodiscard]] Noise noise(Index i) const { return {noise_[0][i], noise_[1][i], noise_[2][i]}; }

  // The same elements in other rows.
  [[nodiscard]] Value reshaped(Extent extent) const;
  // Repeated as Extent says. The error of an element that is repeated becomes a shared one.
  [[nodiscard]] Value broadcast(Extent extent) const;
  [[nodiscard]] Value transposed() const;
  // With answer(flat index, interval) for each element, and the same noise.
  template <class Answer>
  [[nodiscard]] Value replaced(Answer answer) const;

 private:
  template <class Source>
  [[nodiscard]] Value gathered(Extent extent, Source source) const;

  Extent extent_{0, 0};
  Fields bounds_, noise_;
  bool ordinary_ = true;
};

template <class IntervalAt>
Value Value::of(Extent extent, IntervalAt interval_at) {
  Fields bounds(3, extent.size());
  const Index ordinary =
      vector_loop([interval_at, size = extent.size(), centre = bounds[0], lo = bounds[1], hi = bounds[2]] {
        Index count = 0;
        KASSAY_INDEPENDENT_ITERATIONS
        for (Index i = 0; i < size; ++i) {
          const Interval x = interval_at(i);
          centre[i] = x.exact;
          lo[i] = x.lo;
          hi[i] = x.hi;
          count += Index{is_ordinary(x)};
        }
        return count;
      });
  return {extent, std::move(bounds), ordinary == extent.size()};
}

template <class NoiseAt>
Value Value::with_noise(NoiseAt noise_at) const {
  Value result = without_noise();
  const Fields& fields = result.noise_ = Fields(3, size());
  vector_loop([noise_at, size = size(), own = fields[0], shared = fields[1], drift = fields[2]] {
    KASSAY_INDEPENDENT_ITERATIONS
    for (Index i = 0; i < size; ++i) {
      const Noise noise = noise_at(i);
      own[i] = noise.own;
      shared[i] = noise.shared;
      drift[i] = noise.drift;
    }
  });
  return result;
}

template <class Answer>
Value Value::replaced(Answer answer) const {
  Value result = of(extent_, [answer, centre = centres(), lo = lo(), hi = hi()](Index i) {
    return answer(i, Interval{centre[i], lo[i], hi[i]});
  });
  result.noise_ = noise_;
  return result;
}

// One answer for every element.
inline Value filled(Extent extent, Interval answer) {
  return Value::of(extent, [answer](Index) { return answer; });
}

}  // namespace kassay
