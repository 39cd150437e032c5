// Scaling to 8-bit codes. z / max|z| is one rule, since it uses one uncertain value twice.
#pragma once

#include <span>

#include "kassay/reference/error/rounding_point.h"
#include "kassay/reference/error/value.h"

namespace kassay {

struct CodeFormat {
  DType codes, scales;
  Rounding code_rounding = Rounding::NearestEven, scale_rounding = Rounding::NearestEven;
  double qmax = 0;
  double scale_floor = 0;
  RoundingPoint step;  // after each step, for code that works in 16 bits
};

// What the kernel stored for the same rows. Each is empty if it is not known.
struct StoredCodes {
  std::span<const double> scales;
  std::span<const double> codes;  // needed only beside scales that are not f32
};

struct Quantised {
  Value scales, codes;
};

// For each row, scale = max(largest / qmax, scale_floor) and codes = z / scale, where `largest` is max|z|.
// The codes follow the stored scale. A row that is zero, or may be flushed to it, may have any finite scale.
Quantised quantise(const Value& z, const Value& largest, const CodeFormat& format, const StoredCodes& stored);

// A cast that clamps to ±qmax. An infinity may saturate, turn into NaN, or stay where the type has one.
Value saturated(const Value& x, double qmax);

}  // namespace kassay
