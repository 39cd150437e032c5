// Storage for a Value: a few equally long arrays in one block, which copies share.
#pragma once

#include <memory>

#include "kassay/reference/formats/tensor.h"

namespace kassay {

class Fields {
 public:
  Fields() = default;
  // Not cleared. The block is one that this thread has freed, if any fits: that one is still in the cache.
  Fields(int count, Index size);
  // Memory that outlives every copy of this, and is only read.
  Fields(int count, Index pitch, const double* borrowed)
      : count_(count), pitch_(pitch), block_(std::shared_ptr<double>(), const_cast<double*>(borrowed)) {}

  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] double* operator[](int field) const { return block_.get() + field * pitch_; }

 private:
  int count_ = 0;
  Index pitch_ = 0;
  std::shared_ptr<double> block_;
};

}  // namespace kassay
