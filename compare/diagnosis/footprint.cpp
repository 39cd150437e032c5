#include "kassay/compare/diagnosis/footprint.h"

#include <algorithm>

namespace kassay::diagnosis {
namespace {

constexpr Index kLongestAxis = Index{1} << 21;

void mark(Footprint::Axis& axis, Index position) {
  if (axis.first < 0 || position < axis.first) axis.first = position;
  axis.last = std::max(axis.last, position);
  if (!axis.marked.empty()) axis.marked[position] = true;
}

}  // namespace

Footprint::Footprint(Shape shape) : shape_(std::move(shape)), axes_(shape_.size()) {
  for (std::size_t i = 0; i < shape_.size(); ++i)
    axes_[i].marked.resize(shape_[i] <= kLongestAxis ? shape_[i] : 0);
}

void Footprint::add(Index first, std::span<const std::uint8_t> marks) {
  while (!marks.empty()) {
    const Index column = first % shape_.back();
    const Index length = std::min<Index>(std::ssize(marks), shape_.back() - column);
    const Index before = count_;
    for (Index i = 0; i < length; ++i) {
      if (marks[i] == 0) continue;
      mark(axes_.back(), column + i);
      ++count_;
    }
    Index rest = first / shape_.back();
    for (std::size_t i = shape_.size() - 1; count_ > before && i-- > 0; rest /= shape_[i])
      mark(axes_[i], rest % shape_[i]);
    first += length;
    marks = marks.subspan(length);
  }
}

}  // namespace kassay::diagnosis
