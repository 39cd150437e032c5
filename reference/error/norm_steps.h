// RMSNorm computed step by step in a 16-bit type. Its r then takes few values, and its products have few
// significands, so the errors line up from row to row by as much as a wrong divisor would move them. No bound
// tells the two apart. But such code is deterministic: find its spelling, and its errors are known.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kassay/reference/error/value.h"

namespace kassay {

// Some rows of z = (v · r · gain + bias) · xscale and scale = max|z| / qmax, with r = rsqrt(mean_square +
// eps).
struct NormRows {
  Value sum;          // the input, as fp32 holds it
  Value measured, v;  // what r comes from, and what it multiplies
  Value mean_square;
  Value gain, bias, xscale;  // The last two may be empty.
  double eps = 0, qmax = 0, scale_floor = 0;
};

// What a kernel stored for those rows. Either may be empty.
struct NormOutputs {
  std::vector<double> y, scales;
  bool y_is_z = false;
  DType scale_type = DType::F32;
};

// One row, cut down to what tells spellings apart.
struct NormSample;

// Which steps are rounded, and in which order the factors come.
struct NormSpelling {
  Rounder round;
  std::uint32_t steps;
  double drift;  // relative: what the rows that the fit has not seen may add to the mean error
};

// Finds the usual spelling that gives most of a kernel's own outputs.
class SpellingFit {
 public:
  // With fewer rows the bias test is too blunt for their errors to matter.
  static constexpr Index kFewestRows = 16;

  SpellingFit(DType type, Rounding mode);
  SpellingFit(const SpellingFit&) = delete;
  SpellingFit& operator=(const SpellingFit&) = delete;
  ~SpellingFit();

  // In a random order: the first rows rule out most spellings.
  void add(const NormRows& rows, const NormOutputs& outputs);
  [[nodiscard]] bool has_enough() const;
  [[nodiscard]] NormSpelling best(Index rows_in_all) const;

 private:
  struct Candidate {
    Index misses;
    std::uint32_t steps;
  };
  // If the kernel divides by n + miscount.
  [[nodiscard]] Candidate winner(double miscount) const;

  DType type_;
  Rounding mode_;
  std::uint32_t possible_ = 0;  // the steps that change anything in these rows
  Index rows_ = 0, elements_ = 0;
  std::vector<NormSample> samples_;
};

// An expected output, with the mean relative error that a spelling gives it.
struct Shifted {
  Value value;
  double shift;
  double freedom;  // how many independent errors are left
};

// Each method takes what the rules expect, with noise, and the output's last rounding. Rows whose r lies too
// near a tie to be known are left out of the noise.
class NormReplay {
 public:
  NormReplay(const NormSpelling& fitted, const NormRows& rows);

  [[nodiscard]] Shifted y(const Value& y, const Rounder& store) const { return shifted(y, y_, store); }
  [[nodiscard]] Shifted z(const Value& z, const Rounder& store) const { return shifted(z, z_, store); }
  [[nodiscard]] Shifted scales(const Value& scales, const Value& z, const Rounder& store) const;
  [[nodiscard]] Shifted codes(const Value& codes, const Value& z, const Rounder& store) const;

 private:
  [[nodiscard]] Shifted shifted(const Value& expected, std::span<const double> replayed,
                                const Rounder& store) const;

  double drift_, qmax_, scale_floor_;
  std::vector<double> y_, z_, scales_, doubts_;
};

}  // namespace kassay
