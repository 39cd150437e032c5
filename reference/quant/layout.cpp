#include "kassay/reference/quant/layout.h"

#include <algorithm>
#include <array>

namespace kassay::quant {
namespace {

struct Multiples {
  Index rows, groups;
};

// In the order of ScaleLayout::Order.
constexpr std::array<Multiples, 7> kPadding{{{1, 1}, {1, 1}, {1, 4}, {1, 4}, {128, 4}, {8, 4}, {256, 8}}};

}  // namespace

const std::vector<std::string>& ScaleLayout::names() {
  static const std::vector<std::string> kNames{"row-major", "column-major", "packed", "packed-column-major",
                                               "128x4",     "8x4",          "32x8"};
  return kNames;
}

ScaleLayout::ScaleLayout(Order order, Index rows, Index groups)
    : order_(order), rows_(rows), groups_(groups) {
  const Multiples& multiple = kPadding.at(static_cast<std::size_t>(order));
  padded_rows_ = ceil_div(rows, multiple.rows) * multiple.rows;
  padded_groups_ = ceil_div(groups, multiple.groups) * multiple.groups;
}

ScaleLayout::ScaleLayout(const std::string& name, Index rows, Index groups)
    : ScaleLayout(static_cast<Order>(std::ranges::find(names(), name) - names().begin()), rows, groups) {}

ScaleLayout ScaleLayout::untiled() const {
  ScaleLayout layout = *this;
  if (order_ >= Order::Tiles128x4) layout.order_ = Order::RowMajor;
  return layout;
}

Shape ScaleLayout::shape() const {
  if (order_ == Order::ColumnMajor) return {groups_, rows_};
  if (order_ == Order::PackedColumnMajor) return {padded_groups_ / 4, 4 * rows_};
  return {padded_rows_, padded_groups_};
}

bool ScaleLayout::takes(const Shape& given) const {
  // A vector is what [m, groups, 1] folds into. Tiles are a run of bytes, which libraries shape as they like.
  const bool is_flat = given[0] == 1 || given[1] == 1 || order_ >= Order::Tiles128x4;
  return given == shape() || (is_flat && element_count(given) == padded_rows_ * padded_groups_);
}

Index ScaleLayout::position(Index row, Index group) const {
  const auto tile = [&](Index height, Index width) {
    return height * (row / height * padded_groups_ + group / width * width);
  };
  switch (order_) {
    case Order::ColumnMajor:
      return group * rows_ + row;
    case Order::PackedColumnMajor:
      return 4 * (group / 4 * rows_ + row) + group % 4;
    case Order::Tiles128x4:
      return tile(128, 4) + 16 * (row % 32) + 4 * (row % 128 / 32) + group % 4;
    case Order::Tiles8x4:
      return tile(8, 4) + 4 * (row % 8) + group % 4;
    case Order::Tiles32x8:
      return tile(32, 8) + 64 * (group % 4) + 4 * (row % 16) + 2 * (group % 8 / 4) + row % 32 / 16;
    default:
      return row * padded_groups_ + group;
  }
}

}  // namespace kassay::quant
