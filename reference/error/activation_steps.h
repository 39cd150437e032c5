// Activations that are computed step by step in a 16-bit type, as eager PyTorch, JAX and vLLM's gelu_new do.
#pragma once

#include <cstdint>
#include <numbers>
#include <span>
#include <vector>

#include "kassay/reference/error/activations.h"

namespace kassay {

inline constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kCubic = 0.044715;    // Hendrycks and Gimpel, 2016
inline constexpr double kQuick = 1.702;       // the same paper
inline constexpr double kErfError = ulps(4);  // erff (HIP manual, "Math API"); CUDA's has 2
// Abramowitz and Stegun 7.1.26 in fp32, where it cancels near 0: the formula's own 2.5u, two roundings of t
// at a slope of 3.5, five steps of Horner's rule, and the product with exp.
inline constexpr double kPolynomialErfError = (2.5 + 7 + 5 + 1) * kU + kMathError;

// The gate in every usual spelling, with each step and each constant rounded or not.
Interval stepwise_gate(const ActivationForm& form, double x);

// Such errors are a function of x, and over a stretch of x they do not average out: a gate near 1 is always
// rounded up. So every usual spelling is replayed, and a run may drift as far as the worst of them does on
// it.
class StepNoise {
 public:
  // `bounds` has the activation at each 16-bit code.
  StepNoise(const ActivationForm& form, std::span<const Interval> bounds);

  [[nodiscard]] Value added_to(const Value& y, std::span<const std::uint16_t> codes) const;

 private:
  std::vector<double> sigma_, stored_sigma_;  // by code: before y is rounded, and after
  Index ways_ = 0;
  std::vector<float> errors_;  // by code and way: along the sign of y, over stored_sigma_
};

}  // namespace kassay
