// Any map whose results are sums of products: a matrix product, a convolution, a running sum, a scatter. The
// caller has the map, in f64, and this rule gives it arrays from which the errors follow.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "kassay/reference/error/arrays/array.h"

namespace kassay::arrays {

enum class Accumulator : std::uint8_t {
  Adder,    // additions in any order, where one factor is 1
  Fp32,     // that, or a matrix unit
  Fp8Unit,  // that, or Hopper's 13 bits with the sum moved to fp32 every 128 products
  Integer,
};

struct ProductForm {
  Index terms = 1;  // the most products in one result
  Accumulator accumulator = Accumulator::Fp32;
  // So many partial sums may each be rounded to `partial_type`.
  Index rounded_partials = 0;
  DType partial_type = DType::F32;
  bool related = false;      // The errors of the two factors may have one source.
  bool summed_later = true;  // The results meet in a later sum.
};

struct Factor {
  ArrayView value;
  // Of the same shape: repeats() along the axes that are summed. Needed unless the value is exact.
  std::optional<ArrayView> repeats;
};

// Takes dense arrays in the shapes of the two factors, and gives a dense result. The first call is for the
// centres.
using BilinearMap = std::function<Fields(const double* a, const double* b)>;

// `size` is that of the map's results. An infinite term gives an infinity or NaN.
Array sum_of_products(const Factor& a, const Factor& b, const ProductForm& form, const BilinearMap& map,
                      Index size);

}  // namespace kassay::arrays
