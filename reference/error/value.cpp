#include "kassay/reference/error/value.h"

#include <algorithm>
#include <stdexcept>

#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/formats/codec.h"

namespace kassay {

State state_of(Interval x) {
  if (is_ordinary(x)) return State::Ordinary;
  if (std::isnan(x.lo) || std::isnan(x.hi)) return State::NaN;
  if (x.lo == -kInfinity && x.hi == kInfinity) return std::isnan(x.exact) ? State::AnyValue : State::Unjudged;
  if (x.lo == kInfinity || x.hi == -kInfinity) return State::Infinite;
  return magnitude(x) > kF32Max ? State::Overflows : State::MayBeNaN;
}

Value::Value(double constant) {
  const double held = round_to(DType::F32, constant);
  *this = held == constant ? given({&constant, 1}, {})
                           : of({}, [=](Index) { return flushed(hull(exactly(constant), exactly(held))); });
}

Value Value::read(const Tensor& tensor, Index first, Extent extent) {
  Fields centres(1, extent.size());
  tensor.read(first, {centres[0], static_cast<std::size_t>(extent.size())});
  return given(std::move(centres), extent);
}

Value Value::given(std::span<const double> numbers, Extent extent) {
  if (std::ssize(numbers) != extent.size())
    throw std::logic_error("a value's numbers do not fill its extent");
  Fields centres(1, extent.size());
  std::ranges::copy(numbers, centres[0]);
  return given(std::move(centres), extent);
}

Value Value::decoded(DType type, std::span<const std::byte> bits) {
  const std::size_t count = bits.size() / bytes_of(type);
  Fields centres(1, static_cast<Index>(count));
  decode(type, bits.data(), {centres[0], count});
  return given(std::move(centres), {1, static_cast<Index>(count)});
}

Value Value::given(Fields centres, Extent extent) {
  const double* x = centres[0];
  if (count_where(extent.size(), [x](Index i) { return is_zero_or_normal(x[i]); }) == extent.size())
    return {extent, std::move(centres), true};
  return of(extent, [x](Index i) { return flushed(exactly(x[i])); });
}

Value Value::with_noise() const {
  if (has_noise()) return *this;
  return with_noise([x = Ranges(*this)](Index i) { return Noise{.drift = radius(x[i])}; });
}

Value Value::reshaped(Extent extent) const {
  if (extent.size() != size()) throw std::logic_error("a value cannot change its size");
  Value result = *this;
  result.extent_ = extent;
  return result;
}

// source(row, column) is the flat index that an element comes from.
template <class Source>
Value Value::gathered(Extent extent, Source source) const {
  const auto gather = [&](const Fields& from) {
    Fields to(from.count(), extent.size());
    for (int field = 0; field < from.count(); ++field) {
      const double* in = from[field];
      for (Index row = 0; row < extent.rows; ++row) {
        double* out = to[field] + row * extent.columns;
        for (Index column = 0; column < extent.columns; ++column) out[column] = in[source(row, column)];
      }
    }
    return to;
  };
  Value result(extent, gather(bounds_), ordinary_);
  if (has_noise()) result.noise_ = gather(noise_);
  return result;
}

Value Value::broadcast(Extent extent) const {
  if (extent == extent_) return *this;
  if (common_extent(extent_, extent) != extent) throw std::logic_error("a broadcast cannot drop elements");
  const auto all_shared = [this](Index i) {
    const Noise x = noise(i);
    return Noise{0, std::copysign(std::sqrt(x.variance()), x.shared), x.drift};
  };
  const Value source = has_noise() ? with_noise(all_shared) : *this;
  const auto [rows, columns] = extent_;
  if (columns == 1) return source.gathered(extent, [rows = rows](Index row, Index) { return row % rows; });
  return source.gathered(extent, [rows = rows, columns = columns](Index row, Index column) {
    return row % rows * columns + column;
  });
}

Value Value::transposed() const {
  return gathered({extent_.columns, extent_.rows},
                  [columns = extent_.columns](Index row, Index column) { return column * columns + row; });
}

}  // namespace kassay
