// Codes with one scale for each group of values. Each row of a Value is one group here.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "kassay/reference/error/quantise.h"

namespace kassay {

// How a = max|z| becomes a scale. 2^E is the largest power of two that is at most qmax.
enum class ScaleRule : std::uint8_t {
  Quotient,  // a / qmax, which the store rounds
  CodeUp,    // The same, rounded up to the scales' type,
  CodeDown,  // or down.
  // The rest give a power of two.
  Up,       // the least that is at least a / qmax
  Floor,    // 2^(⌊log2 a⌋ - E)
  Even,     // Floor, after a is rounded to the codes' precision
  EvenFp4,  // Floor, after a is rounded to e2m1's precision
  Ceil,     // 2^(⌈log2 a⌉ - E)
};

// Where a tie between two e2m1 codes goes. They are too common for the store's own mode to be left free.
enum class Ties : std::uint8_t { Even, Away, ToZero };

struct GroupFormat : CodeFormat {
  ScaleRule rule = ScaleRule::Quotient;
  double amax_floor = 0;
  Ties ties = Ties::Even;
  bool clamps = true;
  bool powers_are_exact = false;  // No kernel errs in dividing z by a scale that is a power of two.
};

constexpr bool gives_powers(ScaleRule rule) { return rule >= ScaleRule::Up; }
bool is_power_of_two(double x);

// The legal scales of groups whose max|z| is `largest`. One that is zero, or may be flushed to it, may be any
// finite number. `stored` is what the kernel gave, or empty: an interval cannot say "a power of two" without
// it.
Value group_scales(const Value& largest, const GroupFormat& format, std::span<const double> stored);

// What the kernel stored for the same groups. Each is empty if it is not known.
struct StoredGroups {
  std::span<const double> scales;
  std::function<Value()> codes;  // seldom needed
};

// z over the stored scale, or else over every legal one, clamped to ±qmax.
Value group_codes(const Value& z, const Value& largest, const GroupFormat& format,
                  const StoredGroups& stored);

}  // namespace kassay
