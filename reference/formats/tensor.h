// A read-only tensor, addressed by flat row-major index. Its elements may lie in memory or in a file, or
// be generated on demand, so that an oracle never needs a whole tensor at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kassay/reference/formats/dtype.h"

namespace kassay {

using Index = std::int64_t;
using Shape = std::vector<Index>;

// Throws InputError past 2^48 elements, so that no size computed from a shape can overflow.
Index element_count(const Shape& shape);
Shape dense_strides(const Shape& shape);
Shape unflatten(Index flat, const Shape& shape);
// "[7, 8191]"
std::string format_shape(const Shape& shape);

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

// Flat indices from `begin` up to but not including `end`.
struct Span {
  Index begin, end;
  bool operator==(const Span&) const = default;
};
using Spans = std::vector<Span>;
// Sorted and merged, without empty ones.
Spans normalised(Spans spans);
Index element_count(const Spans& spans);
// The parts of normalised `spans` that lie in `range`.
Spans clipped(const Spans& spans, Span range);
// The same elements, in spans of at most `longest`.
Spans cut_up(const Spans& spans, Index longest);

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;
};

// Both are called from many threads at once.
using ReadBits = std::function<void(Index first, Index count, std::byte* bits)>;
using Generator = std::function<void(Index first, std::span<double> values)>;

class Tensor {
 public:
  Tensor() = default;
  Tensor(TensorType type, ReadBits read_bits);

  // Borrows `data`, unless `owner` keeps it alive. Strides are in elements; none means dense.
  static Tensor view(TensorType type, const void* data, const Shape& strides = {},
                     std::shared_ptr<const void> owner = {});
  // Both round to nearest even.
  static Tensor from_values(TensorType type, std::span<const double> values);
  static Tensor generated(TensorType type, Generator generator);

  [[nodiscard]] const TensorType& type() const { return type_; }
  [[nodiscard]] DType dtype() const { return type_.dtype; }
  [[nodiscard]] const Shape& shape() const { return type_.shape; }
  [[nodiscard]] Index size() const { return size_; }
  // The elements if they are dense in memory, else null.
  [[nodiscard]] const std::byte* data() const { return data_; }

  void read_bits(Index first, Index count, std::byte* bits) const;
  void read(Index first, std::span<double> values) const;
  [[nodiscard]] std::vector<double> values(Index first, Index count) const;
  [[nodiscard]] std::vector<double> values() const { return values(0, size_); }
  [[nodiscard]] std::vector<Index> integers() const;
  [[nodiscard]] double at(Index flat) const;

  // The same bits under another shape, or another dtype of the same width.
  [[nodiscard]] Tensor viewed_as(TensorType type) const;
  // A dense copy in memory, made on all threads. Elements outside `spans` are zero and cost no memory.
  [[nodiscard]] Tensor materialised(const Spans& spans) const;
  [[nodiscard]] Tensor materialised() const { return materialised({{0, size_}}); }

 private:
  void check_range(Index first, Index count) const;

  TensorType type_;
  Index size_ = 0;
  ReadBits read_bits_;
  const std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

// Zeroed memory whose untouched pages cost nothing. Throws std::bad_alloc.
std::shared_ptr<std::byte> allocate_zeroed(Index bytes);

}  // namespace kassay
