// A sum of products, in fp32 additions or on a matrix unit with an fp32 accumulator.
//
// One step of a unit takes a few exact products and the accumulator. It cuts each at a fixed number of bits
// below the largest exponent among them, adds them exactly, and truncates the sum to fp32. The figures are
// those of MMA-Sim (arXiv 2511.10909), which models each unit bit for bit. Hopper's fp8 unit keeps only 13
// bits, and is not covered.
#pragma once

#include <algorithm>
#include <array>

#include "kassay/reference/error/interval.h"
#include "kassay/reference/formats/tensor.h"

namespace kassay {

struct MatrixUnit {
  int products;   // in one step
  int kept_bits;  // below the largest exponent

  // Both are relative to the largest term or partial sum. The largest term itself loses no bits.
  [[nodiscard]] constexpr double cut() const { return products / static_cast<double>(Index{1} << kept_bits); }
  [[nodiscard]] constexpr double step_error() const { return cut() + 2 * kU; }
};

inline constexpr MatrixUnit kAmpereUnit{8, 24};   // A100, and gfx942, whose last rounding is finer
inline constexpr MatrixUnit kHopperUnit{16, 25};  // H100 to B200
inline constexpr MatrixUnit kTf32Unit{4, 24};     // tf32 on A100, and xf32 on gfx942
inline constexpr std::array kMatrixUnits{kAmpereUnit, kHopperUnit, kTf32Unit};

template <class Measure>
constexpr double worst_of_units(Measure measure) {
  double worst = 0;
  for (const MatrixUnit& unit : kMatrixUnits) worst = std::max(worst, measure(unit));
  return worst;
}

// Of `terms` products in any order, relative to the largest partial sum: (1.5·terms + 10)·u. The last step
// may be partly filled. A chain of fp32 additions errs by u a term, which is less.
constexpr double dot_error(Index terms) {
  constexpr double kEachTerm = worst_of_units([](MatrixUnit u) { return u.step_error() / u.products; });
  constexpr double kLastStep = worst_of_units([](MatrixUnit u) { return u.step_error(); });
  return roundings((kEachTerm * static_cast<double>(terms) + kLastStep) / kU);
}

// The mean loss for each term, where the terms differ: a cut loses half of what it can. It is always towards
// zero, so it does not average out. Equal terms can lose twice as much. For 16-bit operands.
inline constexpr double kMeanDotError = kAmpereUnit.step_error() / kAmpereUnit.products / 2;

// A unit aligns a product as if a subnormal factor were the smallest normal number. So one step can lose this
// much of that number, times the other factor.
inline constexpr double kSubnormalCut = worst_of_units([](MatrixUnit u) { return u.cut(); });

}  // namespace kassay
