#include "kassay/reference/error/arrays/array.h"

#include <algorithm>

#include "kassay/reference/error/arrays/spread.h"
#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/support/parallel.h"

namespace kassay::arrays {
namespace {

// A rule's temporaries for so many elements stay in the cache.
constexpr Index kPiece = 2048;

void copy_strided(const double* data, const Shape& shape, const Shape& strides, Span part, double* out) {
  const Index columns = shape.empty() ? 1 : shape.back(), step = shape.empty() ? 0 : strides.back();
  for (Index at = part.begin; at < part.end;) {
    Index offset = 0, rest = at;
    for (Index axis = std::ssize(shape) - 1; axis >= 0; rest /= shape[axis--])
      offset += rest % shape[axis] * strides[axis];
    const Index count = std::min(columns - at % columns, part.end - at);
    const double* in = data + offset;
    if (step == 1) {
      std::copy_n(in, count, out);
    } else if (step == 0) {
      std::fill_n(out, count, *in);
    } else {
      for (Index i = 0; i < count; ++i) out[i] = in[i * step];
    }
    out += count;
    at += count;
  }
}

// The same elements with as few axes as possible.
ArrayView coalesced(const ArrayView& view) {
  ArrayView flat{view.data, view.fields, view.pitch};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    if (!flat.shape.empty() && flat.strides.back() == view.shape[axis] * view.strides[axis]) {
      flat.shape.back() *= view.shape[axis];
      flat.strides.back() = view.strides[axis];
    } else {
      flat.shape.push_back(view.shape[axis]);
      flat.strides.push_back(view.strides[axis]);
    }
  }
  return flat;
}

bool is_one_answer(Interval x) {
  return ((Index{x.lo == x.hi} & Index{x.exact == x.lo}) | Index{std::isnan(x.lo)}) != 0;
}

// Gives the number of fields written.
int store(const Value& value, const Fields& to, Index first) {
  const Index size = value.size();
  std::copy_n(value.centres(), size, to[0] + first);
  const auto is_known = [x = Ranges(value)](Index i) { return is_one_answer(x[i]); };
  if (value.exact() || (is_known(0) && count_where(size, is_known) == size)) return kExactFields;
  std::copy_n(value.lo(), size, to[1] + first);
  std::copy_n(value.hi(), size, to[2] + first);
  if (!value.has_noise()) return kIntervalFields;
  for (int field = 0; field < 3; ++field)
    std::copy_n(value.noise_fields()[field], size, to[kIntervalFields + field] + first);
  return kNoiseFields;
}

void add_fields(const Fields& fields, Span part, int has, int needs) {
  for (Index i = part.begin; has == kExactFields && needs > has && i < part.end; ++i) {
    const Interval x = flushed(exactly(fields[0][i]));
    fields[1][i] = x.lo;
    fields[2][i] = x.hi;
  }
  for (Index i = part.begin; has < kNoiseFields && needs == kNoiseFields && i < part.end; ++i) {
    const Interval x{fields[0][i], fields[1][i], fields[2][i]};
    fields[3][i] = fields[4][i] = 0;
    fields[5][i] = largest_drift(x);
  }
}

// make(rows) gives `width` elements for each of those rows.
Array in_pieces(Extent whole, Index width, int least_fields, const std::function<Value(Span)>& make) {
  const Index rows_each = std::max<Index>(kPiece / std::max<Index>(whole.columns, 1), 1);
  Array result{Fields(kNoiseFields, whole.rows * width), least_fields, whole.rows * width};
  std::vector<int> written(result.size == 0 ? 0 : ceil_div(whole.rows, rows_each));
  const auto rows_of = [&](Index piece) {
    return Span{piece * rows_each, std::min((piece + 1) * rows_each, whole.rows)};
  };
  parallel_for(std::ssize(written), [&](Index piece) {
    const Span rows = rows_of(piece);
    const Value value = settled(make(rows));
    if (value.size() != (rows.end - rows.begin) * width)
      throw std::logic_error("a rule gave a result of another size");
    written[piece] = store(value, result.storage, rows.begin * width);
  });
  for (const int fields : written) result.fields = std::max(result.fields, fields);
  parallel_for(std::ssize(written), [&](Index piece) {
    const Span rows = rows_of(piece);
    add_fields(result.storage, {rows.begin * width, rows.end * width}, written[piece], result.fields);
  });
  return result;
}

}  // namespace

bool ArrayView::is_dense() const { return coalesced(*this).strides == Shape{1}; }

Value ArrayView::read(Index first, Extent extent) const {
  const ArrayView flat = coalesced(*this);
  const auto copy = [&](int from, int count) {
    if (flat.strides.size() == 1 && flat.strides[0] == 1)
      return Fields(count, pitch, data + from * pitch + first);
    Fields piece(count, extent.size());
    for (int field = 0; field < count; ++field) {
      copy_strided(data + (from + field) * pitch, flat.shape, flat.strides, {first, first + extent.size()},
                   piece[field]);
    }
    return piece;
  };
  if (fields == kExactFields) return Value::given(copy(0, 1), extent);
  const Fields bounds = copy(0, 3);
  const Index ordinary =
      count_where(extent.size(), [centre = bounds[0], lo = bounds[1], hi = bounds[2]](Index i) {
        return is_ordinary({centre[i], lo[i], hi[i]});
      });
  if (fields == kIntervalFields) return {extent, bounds, ordinary == extent.size()};
  const Value noisy(extent, bounds, ordinary == extent.size(), copy(kIntervalFields, 3));
  return std::ranges::count(flat.strides, 0) > 0 ? all_shared(noisy) : noisy;
}

Array each_element(std::span<const ArrayView> operands, const Rule& rule, int least_fields) {
  for (const ArrayView& operand : operands) {
    if (operand.shape != operands.front().shape) throw std::logic_error("a rule's operands differ in shape");
  }
  return in_pieces({operands.front().size(), 1}, 1, least_fields, [&](Span part) {
    std::vector<Value> values;
    for (const ArrayView& operand : operands)
      values.push_back(operand.read(part.begin, {1, part.end - part.begin}));
    return rule(values);
  });
}

Array each_row(std::span<const ArrayView> operands, Index width, const Rule& rule) {
  const auto rows_of = [](const ArrayView& x) {
    return x.shape.empty() ? 1 : element_count(Shape(x.shape.begin(), x.shape.end() - 1));
  };
  const Extent whole{rows_of(operands.front()), operands.front().columns()};
  for (const ArrayView& operand : operands) {
    if (rows_of(operand) != whole.rows) throw std::logic_error("a rule's operands differ in their rows");
  }
  return in_pieces(whole, width, kExactFields, [&](Span rows) {
    std::vector<Value> values;
    for (const ArrayView& operand : operands)
      values.push_back(
          operand.read(rows.begin * operand.columns(), {rows.end - rows.begin, operand.columns()}));
    return rule(values);
  });
}

Array made_in_pieces(Index size, const std::function<Value(Span)>& make) {
  return in_pieces({size, 1}, 1, kExactFields, make);
}

}  // namespace kassay::arrays
