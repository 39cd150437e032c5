// How small a relative error of a whole output, made before its last rounding, the tests would catch.
#pragma once

#include "kassay/compare/judge/noise.h"

namespace kassay {

class Resolution {
 public:
  explicit Resolution(const TensorType& type);

  // The run's intervals: the first element to be pushed out of its own decides.
  void add(const Expected& expected, Rounding mode);
  // The statistics of `rows`, which are this share of the output's.
  void add(const NoiseRows& rows, const NoiseFigures& figures, double share);
  void merge(const Resolution& other);

  // Infinite if no error would be caught.
  [[nodiscard]] double estimate() const;

 private:
  DType dtype_;
  Index stride_;  // One piece in so many is looked at.
  double growing_ = kInfinity, shrinking_ = kInfinity;
};

}  // namespace kassay
