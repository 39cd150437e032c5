// From a group's largest magnitude to its scale, and to that scale's place in memory.
#pragma once

#include <bit>
#include <cmath>
#include <initializer_list>

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels::quant {

struct ScaleRule {
  enum class Kind : std::uint8_t { kQuotient, kPower, kFp8 };

  Kind kind;
  float qmax, amax_floor, least;
  // For a power of two: what makes a significand at the threshold carry into the exponent, and ⌊log2 qmax⌋.
  std::uint32_t carry;
  int top;
  int direction;  // in which an fp8 scale is rounded; 0 is to nearest

  // NaN stays NaN.
  __device__ float operator()(float largest) const {
    largest = Max{}(largest, amax_floor);
    if (kind == Kind::kPower) {
      const int exponent = static_cast<int>((bit_cast<std::uint32_t>(largest) + carry) >> 23) - top;
      const auto field = static_cast<std::uint32_t>(lesser(greater(exponent, 0), 254));
      return __builtin_isnan(largest) ? largest : fmaxf(bit_cast<float>(field << 23), least);
    }
    const float quotient = Max{}(largest / qmax, least);
    if (kind == Kind::kQuotient) return quotient;
    E4m3fn code = from_float<E4m3fn>(quotient);
    if (direction > 0 && to_float(code) < fminf(quotient, 448)) ++code.bits;
    if (direction < 0 && to_float(code) > quotient) --code.bits;
    return to_float(code);
  }
};

inline ScaleRule nvfp4_rule(const kassay_call* call) {
  return {.kind = ScaleRule::Kind::kFp8,
          .qmax = 6,
          .amax_floor = 0,
          .least = static_cast<float>(parameter(call, "scale_floor")),
          .carry = 0,
          .top = 0,
          .direction = int{parameter_is(call, "scale_rule", "round-up")} -
                       int{parameter_is(call, "scale_rule", "round-down")}};
}

inline ScaleRule group_rule(const kassay_call* call) {
  const auto is = [&](const char* name) { return parameter_is(call, "scale_rule", name); };
  const auto qmax = static_cast<float>(parameter(call, "qmax"));
  const int top = std::ilogb(qmax);
  // A normal scale has a reciprocal, so a zero or tiny group needs no branch.
  double least = std::fmax(parameter(call, "scale_floor"), 0x1p-126);
  if (const double below = std::ldexp(1.0, std::ilogb(least)); !is("exact") && below < least)
    least = 2 * below;

  constexpr std::uint32_t kOne = 1U << 23;
  const kassay_dtype q = tensor(call, "q").dtype;
  const int precision = is("even-fp4") || q == KASSAY_E2M1         ? 1
                        : q == KASSAY_I8                           ? top
                        : q == KASSAY_E5M2 || q == KASSAY_E5M2FNUZ ? 2
                                                                   : 3;
  const std::uint32_t carry = is("floor")      ? 0
                              : is("ceil")     ? kOne - 1
                              : is("round-up") ? kOne - 1 - std::bit_cast<std::uint32_t>(qmax) % kOne
                                               : kOne >> (precision + 1);
  return {.kind = is("exact") ? ScaleRule::Kind::kQuotient : ScaleRule::Kind::kPower,
          .qmax = qmax,
          .amax_floor = static_cast<float>(parameter(call, "amax_floor")),
          .least = static_cast<float>(least),
          .carry = carry,
          .top = top,
          .direction = 0};
}

struct Scales {
  enum class Layout : std::uint8_t { kRows, kColumns, kPackedColumns, k128x4, k8x4, k32x8 };

  void* data;
  kassay_dtype dtype;
  Layout layout;
  std::int64_t rows, groups;  // with the padding
  std::int64_t width, stride[2];

  [[nodiscard]] __device__ std::int64_t offset(std::int64_t row, std::int64_t group) const {
    if (layout == Layout::kRows && width == groups) return row * stride[0] + group * stride[1];
    std::int64_t flat = row * groups + group;
    if (layout == Layout::kColumns) flat = group * rows + row;
    if (layout == Layout::kPackedColumns) flat = (group & -4) * rows + 4 * row + (group & 3);
    if (layout == Layout::k128x4)
      flat = (row & -128) * groups + 128 * (group & -4) + 16 * (row & 31) + (row >> 3 & 12) + (group & 3);
    if (layout == Layout::k8x4) flat = (row & -8) * groups + 8 * (group & -4) + 4 * (row & 7) + (group & 3);
    if (layout == Layout::k32x8) {
      flat = (row & -32) * groups + 32 * (group & -8) + 64 * (group & 3) + 4 * (row & 15) + (group >> 1 & 2) +
             (row >> 4 & 1);
    }
    return stride[0] == width && stride[1] == 1 ? flat : flat / width * stride[0] + flat % width * stride[1];
  }

  // The type holds it exactly.
  __device__ void store(std::int64_t row, std::int64_t group, float scale) const {
    const std::int64_t at = offset(row, group);
    if (dtype == KASSAY_F32) {
      static_cast<float*>(data)[at] = scale;
    } else {
      static_cast<std::uint8_t*>(data)[at] =
          dtype == KASSAY_E8M0 ? static_cast<std::uint8_t>(bit_cast<std::uint32_t>(scale) >> 23)
                               : from_float<E4m3fn>(scale).bits;
    }
  }

  // By all threads of the grid, around the scales of m rows of `used` groups.
  __device__ void clear_padding(std::int64_t m, std::int64_t used) const {
    const std::int64_t beside = m * (groups - used), count = beside + (rows - m) * groups;
    for (std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count;
         i += std::int64_t{gridDim.x} * blockDim.x) {
      const bool is_beside = i < beside;
      const std::int64_t across = is_beside ? groups - used : groups, j = is_beside ? i : i - beside;
      store((is_beside ? 0 : m) + j / across, (is_beside ? used : 0) + j % across, 0);
    }
  }
};

inline Scales scales_of(const kassay_call* call, std::int64_t m, std::int64_t groups) {
  using Layout = Scales::Layout;
  struct Known {
    const char* name;
    Layout layout;
    int rows, groups;  // multiples
  };
  Known chosen{"row-major", Layout::kRows, 1, 1};
  for (const Known& known :
       {Known{"column-major", Layout::kColumns, 1, 1}, Known{"packed", Layout::kRows, 1, 4},
        Known{"packed-column-major", Layout::kPackedColumns, 1, 4}, Known{"128x4", Layout::k128x4, 128, 4},
        Known{"8x4", Layout::k8x4, 8, 4}, Known{"32x8", Layout::k32x8, 256, 8}}) {
    if (parameter_is(call, "scale_layout", known.name)) chosen = known;
  }
  const kassay_tensor& scale = tensor(call, "scale");
  return {scale.data,
          scale.dtype,
          chosen.layout,
          ceil_div(m, chosen.rows) * chosen.rows,
          ceil_div(groups, chosen.groups) * chosen.groups,
          scale.shape[1],
          {scale.strides[0], scale.strides[1]}};
}

}  // namespace kassay::kernels::quant
