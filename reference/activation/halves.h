// The two operands of a gated activation, wherever they lie: in the halves of x, in its even and odd columns,
// or in the tensors gate and up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kassay/reference/error/value.h"
#include "kassay/reference/op/problem.h"

namespace kassay::activation {

// Elements are counted as those of y are. The problem outlives it.
class Half {
 public:
  // An op with no gate has only the first.
  enum Which : std::uint8_t { Gate, Up };

  Half(const Problem& problem, Which which);

  [[nodiscard]] DType dtype() const { return tensor_->dtype(); }
  [[nodiscard]] std::vector<std::byte> bits(Index first, Index count) const;
  [[nodiscard]] Value values(Index first, Index count) const {
    return Value::decoded(dtype(), bits(first, count));
  }

 private:
  const Tensor* tensor_;
  Index which_;
  Index run_;  // The halves take turns in runs of so many elements; 0 if the tensor has this one alone.
};

}  // namespace kassay::activation
