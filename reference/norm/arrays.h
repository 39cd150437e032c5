#pragma once

#include <Eigen/Core>

#include "kassay/reference/core/oracle.h"

namespace kassay::norm {

// A part of an IntervalRow as three Eigen arrays, whose sums and maxima are vectorised.
struct Arrays {
  using Array = Eigen::Map<const Eigen::ArrayXd>;

  Arrays(const IntervalRow& row, Span part) : Arrays(row.as("", 0), part.begin, part.end - part.begin) {}

  Array exact, lo, hi;

 private:
  Arrays(const Expected& all, Index first, Index count)
      : exact(&all.exact[first], count), lo(&all.lo[first], count), hi(&all.hi[first], count) {}
};

}  // namespace kassay::norm
