// Cuts a tensor into pieces that are both runs of flat indices and boxes. They are the chunks of the files
// that we write, and the unit in which any file is read.
#pragma once

#include "kassay/reference/formats/tensor.h"

namespace kassay {

class Slabs {
 public:
  // A slab of f64 then fits in HDF5's default chunk cache.
  static constexpr Index kMostElements = Index{1} << 16;

  struct Box {
    Shape start, count;
  };

  explicit Slabs(Shape shape);

  [[nodiscard]] Index count() const { return count_; }
  [[nodiscard]] Index holding(Index flat) const;
  [[nodiscard]] Span span(Index slab) const;
  [[nodiscard]] Box box(Index slab) const;

  // Calls visit(slab, part) for each slab that `range` meets, in order.
  template <class Visit>
  void for_each_part(Span range, Visit visit) const {
    while (range.begin < range.end) {
      const Index slab = holding(range.begin);
      const Span part{range.begin, std::min(range.end, span(slab).end)};
      visit(slab, part);
      range.begin = part.end;
    }
  }

 private:
  Shape shape_;
  // One axis is cut. A slab has one index of each axis before it, and all of each axis after it.
  std::size_t axis_ = 0;
  Index step_ = 1;  // elements from one index of that axis to the next
  Index line_ = 1;  // elements in the whole axis
  Index size_ = 1;  // of every slab but a line's last
  Index per_line_ = 1;
  Index count_ = 0;
};

}  // namespace kassay
