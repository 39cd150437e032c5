// For those who write a rule: the loops that apply a rule for one element to whole Values.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <stdexcept>

#include "kassay/reference/error/value.h"

namespace kassay {

// `condition ? a : b` with no branch, however it is nested, so that the loop around it vectorises.
inline double pick(bool condition, double a, double b) {
  const std::uint64_t mask = -std::uint64_t{condition};
  return std::bit_cast<double>((std::bit_cast<std::uint64_t>(a) & mask) |
                               (std::bit_cast<std::uint64_t>(b) & ~mask));
}
inline Interval pick(bool condition, Interval a, Interval b) {
  return {pick(condition, a.exact, b.exact), pick(condition, a.lo, b.lo), pick(condition, a.hi, b.hi)};
}
inline Noise pick(bool condition, Noise a, Noise b) {
  return {pick(condition, a.own, b.own), pick(condition, a.shared, b.shared),
          pick(condition, a.drift, b.drift)};
}
// The same for `&&` and `||`.
inline bool every(std::same_as<bool> auto... conditions) { return (Index{conditions} & ...) != 0; }
inline bool some(std::same_as<bool> auto... conditions) { return (Index{conditions} | ...) != 0; }

// Nothing is known of it: it is unjudged, or any value is right.
inline bool is_open(Interval x) { return every(x.lo == -kInfinity, x.hi == kInfinity); }

inline double radius(Interval x) { return at_least(x.hi - x.exact, x.exact - x.lo); }

inline bool is_zero_or_normal(double x) {
  const double size = std::fabs(x);
  return (Index{size <= kF32Max} & (Index{size >= kF32MinNormal} | Index{size == 0})) != 0;
}

// Whether both ends have at most 24 significant bits. Rounding to fp32 then stays between them.
inline bool fits_fp32(Interval x) {
  constexpr std::uint64_t kExcessBits = (1U << 29) - 1;
  return ((std::bit_cast<std::uint64_t>(x.lo) | std::bit_cast<std::uint64_t>(x.hi)) & kExcessBits) == 0;
}

// As the next step may find it: an infinity, where it is past fp32's range.
inline Interval overflowed(Interval x) {
  return {x.exact, x.lo < -kF32Max ? -kInfinity : x.lo, x.hi > kF32Max ? kInfinity : x.hi};
}

// Two shared deviations from different sources. Their variances add.
inline double merged(double a, double b) { return std::copysign(std::sqrt(a * a + b * b), a + b); }

inline Extent common_extent(Extent a, Extent b) {
  if (a == b) return a;
  const Extent both{std::max(a.rows, b.rows), std::max(a.columns, b.columns)};
  for (const Extent part : {a, b}) {
    if (part.rows == 0 || both.rows % part.rows != 0 || (part.columns != 1 && part.columns != both.columns))
      throw std::logic_error("the extents of a rule's operands do not match");
  }
  return both;
}

// Three ways to read an operand, so that a loop does no work for what it lacks. Each is captured by value.
struct Points {
  explicit Points(const Value& x, Index first = 0) : centre(x.centres() + first) {}
  Interval operator[](Index i) const { return exactly(centre[i]); }
  const double* centre;
};
struct Ranges {
  explicit Ranges(const Value& x, Index first = 0)
      : centre(x.centres() + first), lo(x.lo() + first), hi(x.hi() + first) {}
  Interval operator[](Index i) const { return {centre[i], lo[i], hi[i]}; }
  const double *centre, *lo, *hi;
};
struct Repeated {
  Repeated(const Value& x, Index first) : element(x[first]) {}
  Interval operator[](Index /*i*/) const { return element; }
  Interval element;
};

struct Noises {
  explicit Noises(const Value& x)
      : own(x.noise_fields()[0]), shared(x.noise_fields()[1]), drift(x.noise_fields()[2]) {}
  Noise operator[](Index i) const { return {own[i], shared[i], drift[i]}; }
  const double *own, *shared, *drift;
};

// An operand, with the way to read it.
template <class Reader>
struct Operand {
  [[nodiscard]] Reader row(Index row) const {
    const auto [rows, columns] = value.extent();
    return Reader(value, (row < rows ? row : rows == 1 ? 0 : row % rows) * columns);
  }
  const Value& value;
};

// Gives use(operand), for an x that has all of the result's columns.
template <class Use>
Value with_operand(const Value& x, Use use) {
  return x.exact() ? use(Operand<Points>{x}) : use(Operand<Ranges>{x});
}

// rule(an interval of each operand) for each element. It must have no branches, and holds for ordinary
// operands only.
template <class Rule, class... Readers>
Value apply_rule(Extent extent, Rule rule, Operand<Readers>... operands) {
  Fields bounds(3, extent.size());
  Index ordinary = 0;
  const auto apply_to_row = [&](Index first, Index count, Readers... readers) {
    double *const centre = bounds[0] + first, *const lo = bounds[1] + first, *const hi = bounds[2] + first;
    // A rule is too long to be inlined unasked, and a call would keep the loop scalar.
    ordinary += vector_loop([=]() __attribute__((flatten)) {
      Index in_range = 0;
      KASSAY_INDEPENDENT_ITERATIONS
      for (Index i = 0; i < count; ++i) {
        const Interval x = rule(readers[i]...);
        centre[i] = x.exact;
        lo[i] = x.lo;
        hi[i] = x.hi;
        in_range += Index{at_least(-x.lo, x.hi) <= kF32Max};
      }
      return in_range;
    });
  };
  const bool flat = ((operands.value.extent() == extent && !std::is_same_v<Readers, Repeated>)&&...);
  const Extent loops = flat ? Extent{std::min<Index>(extent.rows, 1), extent.size()} : extent;
  for (Index row = 0; row < loops.rows; ++row)
    apply_to_row(row * loops.columns, loops.columns, operands.row(row)...);
  return {extent, std::move(bounds), ordinary == extent.size()};
}

// The element of an operand that meets flat index i of the result.
inline Interval element_for(const Value& x, Extent result, Index i) {
  const auto [rows, columns] = x.extent();
  return x[i / result.columns % rows * columns + (columns == 1 ? 0 : i % result.columns)];
}

}  // namespace kassay
