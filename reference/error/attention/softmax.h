// One row's attention weights, and how far a right kernel's may stray. docs/rules.md explains the terms.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kassay/reference/error/rounding_point.h"

namespace kassay::attention {

// What a kernel may round to its 16-bit type, besides the weights that multiply V.
struct Roundings {
  bool sum = false;        // The denominator sums the rounded weights.
  bool partials = false;   // each split's output
  bool stepwise = false;   // the scaled q, the scores and each step of the softmax
  bool flushes = false;    // Its matrix unit reads subnormal operands as zero.
  bool cache = false;      // each element of K and V, once it is multiplied by its scale
  bool fast_tanh = false;  // The soft cap uses tanh.approx.
};

struct Arithmetic {
  Arithmetic(DType type, Rounding mode, Roundings roundings);

  Roundings rounds;
  Rounder round;
  bool truncates;
  double roundoff;  // the largest relative error of one rounding
  double min_normal;
  double underflow;  // the largest absolute one among subnormals
};

// One value for each key that the row sees.
struct KeyRow {
  std::span<double> weight;         // in: the score; out: its softmax
  std::span<float> bound;           // in: Σ|q·k|·scale or more; out: the weight's largest error
  std::span<float> variance;        // in: Σ(q·k·scale)², if stepwise; out: that error's variance
  std::span<const double> v_norms;  // Σv²
  bool ends_in_sink = false;        // The last score is given, not computed, and no cap applies to it.

  [[nodiscard]] std::size_t keys() const { return weight.size() - (ends_in_sink ? 1 : 0); }
};

struct Softmax {
  bool in_domain = true;
  double top = 0;               // the largest score
  bool noise_is_linear = true;  // false where scores are so large that only the bounds hold
  Interval lse{};               // base e
  double common_variance = 0;   // of the relative error that the denominator gives every column
  double lined_up = 0;          // the weights' mean error, in units of their noise
  double shrinking = 0;         // the weights' mean relative error
  double flat_error = 0;        // of equal weights, which round as one
  double summing = 0;           // the mean relative error of the sums over keys
  double sharpness = 1;         // about how much faster the output changes than the scale of the scores
  std::uint64_t kinship = 0;    // equal for rows that may have the same weights
  double independent_keys = 1;  // how many equal, independent errors those of the weights are worth
};

// Keeps scratch memory from row to row.
class SoftmaxModel {
 public:
  // `depth` is the number of products in a score. A `cap` of 0 is none.
  SoftmaxModel(const Arithmetic& arithmetic, Index depth, double cap)
      : arithmetic_(arithmetic), depth_(depth), cap_(cap) {}

  // The row has at least one key, or a finite sink.
  Softmax apply(const KeyRow& row);

 private:
  void cap_scores(const KeyRow& row);
  void bound_scores(const KeyRow& row, double top);
  void bound_cap(const KeyRow& row);
  void bound_weights(const KeyRow& row, Softmax& result);
  void find_repeats(std::span<const double> weights);
  void predict_noise(const KeyRow& row, Softmax& result) const;
  void predict_drift(const KeyRow& row, Softmax& result) const;

  Arithmetic arithmetic_;
  Index depth_;
  double cap_;
  double lost_below_ = 0;  // A smaller weight of this row may be flushed.
  std::vector<double> log_weight_, score_bound_, score_variance_, growth_, repeats_;
  std::vector<std::uint32_t> bins_, bin_counts_;
};

}  // namespace kassay::attention
