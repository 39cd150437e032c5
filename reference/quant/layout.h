// Where the scale of each group is stored.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kassay/reference/formats/tensor.h"

namespace kassay::quant {

class ScaleLayout {
 public:
  enum class Order : std::uint8_t {
    RowMajor,
    ColumnMajor,
    Packed,
    PackedColumnMajor,
    Tiles128x4,
    Tiles8x4,
    Tiles32x8
  };

  // As scale_layout spells them, in the order of Order.
  static const std::vector<std::string>& names();

  // For `rows` rows of x with `groups` groups in each.
  ScaleLayout(Order order, Index rows, Index groups);
  ScaleLayout(const std::string& name, Index rows, Index groups);

  [[nodiscard]] Order order() const { return order_; }
  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index groups() const { return groups_; }
  [[nodiscard]] Index padded_rows() const { return padded_rows_; }
  [[nodiscard]] Index padded_groups() const { return padded_groups_; }
  // With zero bytes. Other padding may hold anything, or be left as it was.
  [[nodiscard]] bool pads_with_zeros() const {
    return order_ == Order::Tiles128x4 || order_ == Order::Tiles8x4;
  }

  // Row by row, with the same padding.
  [[nodiscard]] ScaleLayout untiled() const;

  [[nodiscard]] Shape shape() const;
  // Whether a caller's two-dimensional shape can mean shape().
  [[nodiscard]] bool takes(const Shape& given) const;
  // The flat index. Padding has one too.
  [[nodiscard]] Index position(Index row, Index group) const;

 private:
  Order order_;
  Index rows_, groups_, padded_rows_, padded_groups_;
};

}  // namespace kassay::quant
