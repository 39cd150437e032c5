// The scalar activation functions, each with what fp32 arithmetic may do to it.
#pragma once

#include <cstdint>
#include <vector>

#include "kassay/reference/op/oracle.h"
#include "kassay/reference/op/variant.h"

namespace kassay::activation {

enum class Function : std::uint8_t { Silu, Gelu, GeluTanh, GeluQuick };

// The switches of a variant that reach inside the function.
struct Arithmetic {
  Function function;
  DType storage;
  Rounding rounding;
  bool fast_tanh, rational_tanh, polynomial_erf, stepwise;

  Arithmetic(Function declared, DType t, const Variant& variant);
  auto operator<=>(const Arithmetic&) const = default;
};

// For any x, NaN and infinities included.
Interval evaluate(const Arithmetic& arithmetic, double x);
// evaluate() at each code of a 16-bit storage type. Made once.
const std::vector<Interval>& tabulate(const Arithmetic& arithmetic);
IntervalRow look_up(const Interval* table, std::span<const std::uint16_t> codes);

}  // namespace kassay::activation
