#include <fmt/core.h>

#include <cctype>

#include "kassay/reference/op/problem.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// factor · name + addend. A bare number has no name.
struct Extent {
  Index factor = 1;
  std::string name;
  Index addend = 0;
};

Extent parse_extent(const std::string& text) {
  const std::size_t name = text.find_first_not_of("0123456789");
  if (name == std::string::npos) return {0, "", std::stoll(text)};
  const std::size_t plus = text.find('+');
  return {name == 0 ? 1 : std::stoll(text), text.substr(name, plus - name),
          plus == std::string::npos ? 0 : std::stoll(text.substr(plus))};
}

std::string signature(const TensorDeclaration& tensor) { return "[" + join(tensor.dims) + "]"; }

// Folds or pads at axis `at` until the shape has `rank` axes.
Shape with_rank(Shape shape, std::size_t rank, std::size_t at) {
  const auto axis = static_cast<std::ptrdiff_t>(std::min(at, shape.size()));
  while (shape.size() < rank) shape.insert(shape.begin() + axis, 1);
  while (shape.size() > rank) {
    const std::ptrdiff_t into = std::min<std::ptrdiff_t>(axis, static_cast<std::ptrdiff_t>(rank) - 1);
    shape[into] *= shape[into + 1];
    shape.erase(shape.begin() + into + 1);
  }
  return shape;
}

// The ways to read a caller's shape, the most literal first.
std::vector<Shape> readings(const TensorDeclaration& tensor, Shape given, bool rank_axis) {
  const std::size_t rank = tensor.dims.size();
  const std::size_t at = rank_axis ? 1 : 0;
  std::vector<Shape> shapes;
  if (const auto unit = std::ranges::find(tensor.dims, "1");
      unit != tensor.dims.end() && given.size() < rank) {
    // A cache [pages, page_size, 1, D] may also come as [slots, D].
    const bool is_flat = given.size() + 1 < rank && !given.empty();
    shapes.push_back(with_rank(given, rank, is_flat ? given.size() - 1 : unit - tensor.dims.begin()));
  }
  // A vector of scales [rows, blocks] has one for each row.
  if (rank > given.size() && tensor.dims.back().ends_with("_blocks"))
    shapes.push_back(with_rank(given, rank, given.size()));
  shapes.push_back(with_rank(given, rank, at));
  while (!given.empty() && given.back() == 1) {
    given.pop_back();
    shapes.push_back(with_rank(given, rank, at));
  }
  return shapes;
}

}  // namespace

Index Dimensions::at(std::string_view name) const {
  const auto found = bound_.find(name);
  if (found == bound_.end()) throw InputError(fmt::format("nothing gives the extent of dimension {}", name));
  return found->second.extent;
}

void Dimensions::bind(const std::string& name, Index extent, const std::string& source) {
  const Bound& bound = bound_.try_emplace(name, Bound{extent, source}).first->second;
  if (bound.extent != extent) {
    throw InputError(fmt::format("{} gives {} = {}, but {} gives {} = {}", source, name, extent, bound.source,
                                 name, bound.extent));
  }
}

Shape Dimensions::shape_of(const TensorDeclaration& tensor) const {
  Shape shape;
  for (const std::string& text : tensor.dims) {
    const Extent extent = parse_extent(text);
    shape.push_back((extent.name.empty() ? 0 : extent.factor * at(extent.name)) + extent.addend);
  }
  return shape;
}

void Dimensions::bind_all(const TensorDeclaration& tensor, const Shape& shape, const std::string& source) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Extent extent = parse_extent(tensor.dims[axis]);
    const Index multiple = shape[axis] - extent.addend;
    if (extent.name.empty() ? multiple != 0 : multiple < 0 || multiple % extent.factor != 0) {
      throw InputError(fmt::format("{} has {} where {} belongs", source, shape[axis], tensor.dims[axis]));
    }
    if (!extent.name.empty()) bind(extent.name, multiple / extent.factor, source);
  }
}

Shape Dimensions::fit(const TensorDeclaration& tensor, const Shape& given, bool rank_axis) {
  element_count(given);
  const std::string source = fmt::format("{} {}", tensor.name, format_shape(given));
  std::string first_error;
  for (const Shape& shape : readings(tensor, given, rank_axis)) {
    try {
      Dimensions trial = *this;
      trial.bind_all(tensor, shape, source);
      *this = std::move(trial);
      return shape;
    } catch (const InputError& error) {
      if (first_error.empty()) first_error = error.what();
    }
  }
  throw InputError(fmt::format("{} must have shape {}: {}", tensor.name, signature(tensor), first_error));
}

}  // namespace kassay
