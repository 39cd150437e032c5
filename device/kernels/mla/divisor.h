// Division by a number that the host knows, as one multiplication (Granlund and Montgomery, 1994).
#pragma once

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels::mla {

// Both numbers are below 2^31, and not negative.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(std::int64_t value) : value_(int(greater(value, 1))) {
    while (std::int64_t{1} << shift_ < value_) ++shift_;
    magic_ = unsigned((((std::uint64_t{1} << shift_) - value_) << 32) / value_ + 1);
  }

  __host__ __device__ int value() const { return value_; }
  __device__ int quotient(int n) const {
    return int((unsigned(std::uint64_t{magic_} * unsigned(n) >> 32) + n) >> shift_);
  }
  __device__ int remainder(int n) const { return n - quotient(n) * value_; }
  __device__ int cover(int n) const { return quotient(n + value_ - 1); }

 private:
  int value_ = 1, shift_ = 0;
  unsigned magic_ = 1;
};

}  // namespace kassay::kernels::mla
