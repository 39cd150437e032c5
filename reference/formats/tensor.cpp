#include "kassay/reference/formats/tensor.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "kassay/reference/formats/codec.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/parallel.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

constexpr Index kStackElements = 2048;

void gather(const std::byte* data, const Shape& shape, const Shape& strides, Index width, Index first,
            Index count, std::byte* bits) {
  while (count > 0) {
    Index offset = 0;
    Index rest = first;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      offset += rest % shape[axis] * strides[axis];
      rest /= shape[axis];
    }
    const Index run = std::min(count, shape.back() - first % shape.back());
    const Index piece = strides.back() == 1 ? run : 1;
    for (Index i = 0; i < run; i += piece) {
      std::memcpy(bits + i * width, data + (offset + i * strides.back()) * width, piece * width);
    }
    first += run;
    count -= run;
    bits += run * width;
  }
}

}  // namespace

Index element_count(const Shape& shape) {
  constexpr double kLimit = 0x1p48;
  double bound = 1;
  for (const Index extent : shape) bound *= static_cast<double>(std::max<Index>(extent, 1));
  if (bound > kLimit) {
    throw InputError(fmt::format("shape {} is too large: {:.3g} elements, and the limit is 2^48",
                                 format_shape(shape), bound));
  }
  Index count = 1;
  for (const Index extent : shape) {
    if (extent < 0) throw InputError(fmt::format("shape {} has a negative extent", format_shape(shape)));
    count *= extent;
  }
  return count;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Shape unflatten(Index flat, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return index;
}

std::string format_shape(const Shape& shape) {
  std::vector<std::string> extents;
  for (const Index extent : shape) extents.push_back(std::to_string(extent));
  return "[" + join(extents) + "]";
}

Spans normalised(Spans spans) {
  std::ranges::sort(spans, {}, &Span::begin);
  Spans merged;
  for (const Span& span : spans) {
    if (span.end <= span.begin) continue;
    if (!merged.empty() && span.begin <= merged.back().end) {
      merged.back().end = std::max(merged.back().end, span.end);
    } else {
      merged.push_back(span);
    }
  }
  return merged;
}

Index element_count(const Spans& spans) {
  Index count = 0;
  for (const Span& span : spans) count += span.end - span.begin;
  return count;
}

Spans clipped(const Spans& spans, Span range) {
  Spans inside;
  for (auto span = std::ranges::upper_bound(spans, range.begin, {}, &Span::end);
       span != spans.end() && span->begin < range.end; ++span) {
    inside.push_back({std::max(span->begin, range.begin), std::min(span->end, range.end)});
  }
  return inside;
}

Spans cut_up(const Spans& spans, Index longest) {
  Spans pieces;
  for (const Span& span : spans) {
    for (Index begin = span.begin; begin < span.end; begin += longest)
      pieces.push_back({begin, std::min(begin + longest, span.end)});
  }
  return pieces;
}

std::shared_ptr<std::byte> allocate_zeroed(Index bytes) {
  constexpr Index kMappedFrom = Index{4} << 20;
  if (bytes < kMappedFrom) {
    const auto memory = std::make_shared<std::vector<std::byte>>(bytes + 1);
    return {memory, memory->data()};
  }
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  // Faulting small pages costs more than the oracle. Past this size a tensor may be sparse.
  constexpr Index kHugePagesUpTo = Index{2} << 30;
  if (bytes <= kHugePagesUpTo) madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [bytes](std::byte* mapped) { munmap(mapped, bytes); }};
}

Tensor::Tensor(TensorType type, ReadBits read_bits)
    : type_(std::move(type)), size_(element_count(type_.shape)), read_bits_(std::move(read_bits)) {}

Tensor Tensor::view(TensorType type, const void* data, const Shape& strides,
                    std::shared_ptr<const void> owner) {
  Tensor tensor(std::move(type), {});
  const auto* bytes = static_cast<const std::byte*>(data);
  tensor.owner_ = std::move(owner);
  if (strides.empty() || strides == dense_strides(tensor.shape())) {
    tensor.data_ = bytes;
    return tensor;
  }
  if (strides.size() != tensor.shape().size()) {
    throw InputError(
        fmt::format("strides {} do not fit shape {}", format_shape(strides), format_shape(tensor.shape())));
  }
  tensor.read_bits_ = [bytes, strides, type = tensor.type_](Index first, Index count, std::byte* bits) {
    gather(bytes, type.shape, strides, bytes_of(type.dtype), first, count, bits);
  };
  return tensor;
}

Tensor Tensor::from_values(TensorType type, std::span<const double> values) {
  if (std::ssize(values) != element_count(type.shape)) {
    throw InputError(fmt::format("{} values do not fill shape {}", values.size(), format_shape(type.shape)));
  }
  const auto memory = allocate_zeroed(std::ssize(values) * bytes_of(type.dtype));
  encode(type.dtype, values, memory.get());
  return view(std::move(type), memory.get(), {}, memory);
}

Tensor Tensor::generated(TensorType type, Generator generator) {
  const DType dtype = type.dtype;
  return {std::move(type),
          [dtype, generator = std::move(generator)](Index first, Index count, std::byte* bits) {
            std::array<double, kStackElements> buffer;
            for (Index done = 0; done < count; done += kStackElements) {
              const std::span<double> values(buffer.data(), std::min(kStackElements, count - done));
              generator(first + done, values);
              encode(dtype, values, bits + done * bytes_of(dtype));
            }
          }};
}

void Tensor::check_range(Index first, Index count) const {
  if (first < 0 || count < 0 || first + count > size_) {
    throw std::out_of_range(
        fmt::format("read of {} elements at {} in {}", count, first, format_shape(shape())));
  }
}

void Tensor::read_bits(Index first, Index count, std::byte* bits) const {
  check_range(first, count);
  if (count == 0) return;
  const Index width = bytes_of(dtype());
  if (data_ != nullptr) {
    std::memcpy(bits, data_ + first * width, count * width);
  } else {
    read_bits_(first, count, bits);
  }
}

void Tensor::read(Index first, std::span<double> values) const {
  const Index count = std::ssize(values);
  check_range(first, count);
  if (data_ != nullptr) return decode(dtype(), data_ + first * bytes_of(dtype()), values);
  std::array<std::byte, kStackElements * sizeof(double)> bits;
  const Index step = std::ssize(bits) / bytes_of(dtype());
  for (Index done = 0; done < count; done += step) {
    const Index part = std::min(step, count - done);
    read_bits_(first + done, part, bits.data());
    decode(dtype(), bits.data(), values.subspan(done, part));
  }
}

std::vector<double> Tensor::values(Index first, Index count) const {
  std::vector<double> result(count);
  read(first, result);
  return result;
}

std::vector<Index> Tensor::integers() const {
  const std::vector<double> all = values();
  std::vector<Index> whole(all.size());
  // An i64 near its largest value reads as 2^63, which would not convert.
  std::ranges::transform(all, whole.begin(),
                         [](double value) { return static_cast<Index>(at_most(value, 0x1p62)); });
  return whole;
}

double Tensor::at(Index flat) const {
  double value = 0;
  read(flat, {&value, 1});
  return value;
}

Tensor Tensor::viewed_as(TensorType type) const {
  if (element_count(type.shape) != size_ || bytes_of(type.dtype) != bytes_of(dtype())) {
    throw std::invalid_argument("a view must keep the number and width of the elements");
  }
  Tensor tensor = *this;
  tensor.type_ = std::move(type);
  return tensor;
}

Tensor Tensor::materialised(const Spans& spans) const {
  const Spans pieces = cut_up(spans, Index{1} << 16);
  const Index width = bytes_of(dtype());
  const auto memory = allocate_zeroed(size_ * width);
  parallel_for(std::ssize(pieces), [&](Index i) {
    read_bits(pieces[i].begin, pieces[i].end - pieces[i].begin, memory.get() + pieces[i].begin * width);
  });
  return view(type_, memory.get(), {}, memory);
}

}  // namespace kassay
