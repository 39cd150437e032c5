// How a log-sum-exp is stored: in which base, and with which mark where there are no keys.
#pragma once

#include <numbers>
#include <string>

#include "kassay/reference/error/interval.h"

namespace kassay::attention {

// What a natural logarithm is multiplied by, for the base "e" or "2".
inline double base_factor(const std::string& base) { return base == "2" ? std::numbers::log2e : 1; }

// The mark is "unwritten", "-inf" or "inf".
inline Interval empty_mark(const std::string& mark) {
  return mark == "unwritten" ? kAnyValue : exactly(std::stod(mark));
}

// An LSE of -Inf becomes `mark`.
inline Interval stored_lse(Interval lse, double factor, Interval mark) {
  if (lse.hi != -kInfinity) return lse * factor;
  return std::isnan(lse.exact) ? or_nan(mark) : mark;
}

}  // namespace kassay::attention
