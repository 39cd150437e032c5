// Values of any shape, held by a caller as plain numbers, and the loop that takes a rule over them in pieces.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kassay/reference/error/value.h"

namespace kassay::arrays {

// The fields of an array are the first 1, 3 or 6 of: centre, lo, hi, own, shared, drift.
inline constexpr int kExactFields = 1, kIntervalFields = 3, kNoiseFields = 6;

// Borrowed memory. An axis with a stride of 0 is a broadcast, along which the elements share their errors.
struct ArrayView {
  const double* data = nullptr;
  int fields = kExactFields;
  Index pitch = 0;  // from one field to the next
  Shape shape, strides;

  [[nodiscard]] Index size() const { return element_count(shape); }
  // In row-major order, with no gaps.
  [[nodiscard]] bool is_dense() const;
  // The length of the last axis.
  [[nodiscard]] Index columns() const { return shape.empty() ? 1 : shape.back(); }
  // Elements in row-major order, from flat index `first` on. The result may borrow the memory too.
  [[nodiscard]] Value read(Index first, Extent extent) const;
};

// Dense, with as few fields as say the same.
struct Array {
  Fields storage;
  int fields = kExactFields;
  Index size = 0;
};

using Operands = std::span<const Value>;
using Rule = std::function<Value(Operands)>;

// The operands have one shape. The result has at least `least_fields`.
Array each_element(std::span<const ArrayView> operands, const Rule& rule, int least_fields = kExactFields);
// The rule is given whole rows of the last axis, and turns each into `width` elements.
Array each_row(std::span<const ArrayView> operands, Index width, const Rule& rule);
// From make(flat indices).
Array made_in_pieces(Index size, const std::function<Value(Span)>& make);

}  // namespace kassay::arrays
