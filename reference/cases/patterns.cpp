#include "kassay/reference/cases/patterns.h"

#include <array>

#include "kassay/reference/formats/codec.h"

namespace kassay {

double finite_code(DType dtype, Index i) {
  const double value = decode(dtype, i);
  return std::isfinite(value) ? value : 0;
}

double nonfinite_code(DType dtype, Index i) {
  const Format& format = format_of(dtype);
  const std::uint64_t sign = static_cast<std::uint64_t>(i % 2) << (8 * format.bytes - 1);
  return decode(dtype, sign | encode(dtype, kInfinity) | (i / 2 % (Index{1} << format.fraction_bits)));
}

double any_magnitude(DType dtype, Random random, Index i) {
  const Format& format = format_of(dtype);
  const Index lowest = std::ilogb(format.min_subnormal());
  return power_of_two(lowest + random.below(i, std::ilogb(format.max) - lowest + 1));
}

double special_value(DType dtype, Random random, Index i) {
  const Format& format = format_of(dtype);
  const std::array values{kNaN, kInfinity, 0.0, format.max, format.min_subnormal()};
  return random.sign(i) * values[random.below(i, values.size())];
}

}  // namespace kassay
