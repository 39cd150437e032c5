// The sums that Hopper's fp8 unit gives with fast accumulation, if it goes through k in order: a bit model.
#pragma once

#include <vector>

#include "kassay/reference/error/gemm/factor.h"

namespace kassay::gemm {

// For factors whose scales do not change along k.
class FastSums {
 public:
  FastSums(Factor a, Factor b, Index k) : a_(std::move(a)), b_(std::move(b)), k_(k) {}

  // For one row of a and each row of b, scaled. The model's sum is in the middle. The width is for another
  // order within a tile, or Ada's steps of 16: one instruction's products may be cut at another place.
  [[nodiscard]] std::vector<Interval> row(Index row);

 private:
  void read_b();

  Factor a_, b_;
  Index k_;
  std::vector<float> b_codes_;  // transposed, and read when first needed
};

}  // namespace kassay::gemm
