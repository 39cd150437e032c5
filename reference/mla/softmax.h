// One row's attention weights, and how far a right kernel's may stray. docs/mla.md explains the terms.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kassay/reference/error/interval.h"
#include "kassay/reference/formats/tensor.h"
#include "kassay/reference/op/variant.h"

namespace kassay::mla {

// The mean square of a relative rounding error over a binade, in units of the roundoff squared.
inline constexpr double kRoundingVariance = 0.18;

// Where a variant rounds to the 16-bit type.
struct Arithmetic {
  Arithmetic(DType dtype, const Variant& variant);

  bool truncates, stepwise;
  bool rounded_partials;  // each split's output
  bool rounded_sum;       // The denominator sums the rounded weights.
  double roundoff;        // the largest relative error of one rounding
  double min_normal;
  double underflow;  // the largest absolute one among subnormals
};

// One value for each key that the row sees.
struct KeyRow {
  std::span<double> weight;         // in: the score; out: its softmax
  std::span<float> bound;           // in: Σ|q·k|·scale or more; out: the weight's largest error
  std::span<float> variance;        // in: Σ(q·k·scale)², if stepwise; out: that error's variance
  std::span<const double> v_norms;  // Σv²
};

struct Softmax {
  bool in_domain = true;
  double top = 0;               // the largest score
  bool noise_is_linear = true;  // false where scores are so large that only the bounds hold
  Interval lse{};               // base e
  double common_variance = 0;   // of the relative error that the denominator gives every column
  double independent_keys = 1;  // how many equal, independent errors those of the weights are worth
};

// Keeps scratch memory from row to row.
class SoftmaxModel {
 public:
  // `depth` is the number of products in a score.
  SoftmaxModel(const Arithmetic& arithmetic, Index depth) : arithmetic_(arithmetic), depth_(depth) {}

  // The row has at least one key.
  Softmax apply(const KeyRow& row);

 private:
  void bound_scores(const KeyRow& row, double top);
  void bound_weights(const KeyRow& row, Softmax& result);
  void find_repeats(std::span<const double> weights);
  void predict_noise(const KeyRow& row, Softmax& result) const;

  Arithmetic arithmetic_;
  Index depth_;
  std::vector<double> log_weight_, score_bound_, score_variance_, growth_, repeats_;
  std::vector<std::uint32_t> bins_, bin_counts_;
};

}  // namespace kassay::mla
