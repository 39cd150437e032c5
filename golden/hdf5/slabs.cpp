#include "kassay/golden/hdf5/slabs.h"

#include <algorithm>

namespace kassay {

Slabs::Slabs(Shape shape) : shape_(std::move(shape)), count_(std::min<Index>(element_count(shape_), 1)) {
  if (count_ == 0 || shape_.empty()) return;
  axis_ = shape_.size() - 1;
  while (axis_ > 0 && step_ * shape_[axis_] <= kMostElements) step_ *= shape_[axis_--];
  const Index extent = shape_[axis_];
  // Of even sizes, since a chunk at the edge is stored whole.
  size_ = step_ * ceil_div(extent, ceil_div(extent, kMostElements / step_));
  line_ = step_ * extent;
  per_line_ = ceil_div(line_, size_);
  count_ = element_count(shape_) / line_ * per_line_;
}

Index Slabs::holding(Index flat) const { return flat / line_ * per_line_ + flat % line_ / size_; }

Span Slabs::span(Index slab) const {
  const Index line_begin = slab / per_line_ * line_;
  const Index begin = line_begin + slab % per_line_ * size_;
  return {begin, std::min(begin + size_, line_begin + line_)};
}

Slabs::Box Slabs::box(Index slab) const {
  if (shape_.empty()) return {};
  const Span run = span(slab);
  Box box{unflatten(run.begin, shape_), shape_};
  std::fill_n(box.count.begin(), axis_, 1);
  box.count[axis_] = (run.end - run.begin) / step_;
  return box;
}

}  // namespace kassay
