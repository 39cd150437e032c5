// Which positions along each axis of an output hold marked elements.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kassay/reference/formats/tensor.h"

namespace kassay::diagnosis {

class Footprint {
 public:
  struct Axis {
    Index first = -1, last = -1;
    std::vector<bool> marked;  // empty for a very long axis
  };

  Footprint() = default;
  explicit Footprint(Shape shape);

  // `marks` is for the elements from the flat index `first` on.
  void add(Index first, std::span<const std::uint8_t> marks);

  [[nodiscard]] Index count() const { return count_; }
  [[nodiscard]] const Axis& axis(std::size_t i) const { return axes_[i]; }

 private:
  Shape shape_;
  std::vector<Axis> axes_;
  Index count_ = 0;
};

}  // namespace kassay::diagnosis
