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
  float qmax, inverse_qmax, amax_floor, least;
  // For a power of two: what makes a significand at the threshold carry into the exponent, and ⌊log2 qmax⌋.
  std::uint32_t carry;
  int top;
  int direction;  // in which an fp8 scale is rounded; 0 is to nearest

  // NaN stays NaN. Several groups share the branches.
  template <int N>
  __device__ __forceinline__ Pack<float, N> operator()(Pack<float, N> largest) const {
    const auto each = [&](auto scale_of) {
#pragma unroll
      for (float& x : largest.x) x = scale_of(Max{}(x, amax_floor));
      return largest;
    };
    if (kind == Kind::kPower) return each([&](float x) { return power(x); });
    if (kind == Kind::kQuotient) return each([&](float x) { return quotient(x); });
    if (direction == 0) return each([&](float x) { return round_to<E4m3fn>(quotient(x)); });
    return each([&](float x) { return directed_fp8(quotient(x)); });
  }

 private:
  __device__ float quotient(float largest) const { return Max{}(largest * inverse_qmax, least); }

  __device__ float power(float largest) const {
    const int exponent = static_cast<int>((bit_cast<std::uint32_t>(largest) + carry) >> 23) - top;
    const auto field = static_cast<std::uint32_t>(lesser(greater(exponent, 0), 254));
    return __builtin_isnan(largest) ? largest : fmaxf(bit_cast<float>(field << 23), least);
  }

  __device__ float directed_fp8(float x) const {
    E4m3fn code = from_float<E4m3fn>(x);
    const float nearest = to_float(code);
    if (direction > 0 && nearest < fminf(x, 448)) ++code.bits;
    if (direction < 0 && nearest > x) --code.bits;
    return to_float(code);
  }
};

inline ScaleRule nvfp4_rule(const kassay_call* call) {
  return {.kind = ScaleRule::Kind::kFp8,
          .qmax = 6,
          .inverse_qmax = 1.0F / 6,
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
          .inverse_qmax = 1 / qmax,
          .amax_floor = static_cast<float>(parameter(call, "amax_floor")),
          .least = static_cast<float>(least),
          .carry = carry,
          .top = top,
          .direction = 0};
}

// An index as three digits, each with a stride. Every layout is one of these for rows, and one for groups.
class Digits {
 public:
  Digits() = default;
  Digits(std::int64_t high_stride, int low_bits = 0, std::int64_t low_stride = 0, int middle_bits = 0,
         std::int64_t middle_stride = 0)
      : unit_(low_stride),
        middle_carry_(middle_stride - (low_stride << low_bits)),
        high_carry_(high_stride - (middle_stride << middle_bits)),
        middle_shift_(low_bits),
        high_shift_(low_bits + middle_bits) {}

  // Each carry corrects the stride below it, so no digit needs a mask. An unsigned Index may wrap on the way.
  template <class Index>
  __device__ Index operator()(Index i) const {
    return i * static_cast<Index>(unit_) + (i >> middle_shift_) * static_cast<Index>(middle_carry_) +
           (i >> high_shift_) * static_cast<Index>(high_carry_);
  }

 private:
  std::int64_t unit_, middle_carry_, high_carry_;
  int middle_shift_, high_shift_;
};

struct Scales {
  void* data;
  kassay_dtype dtype;
  std::int64_t rows, groups;  // with the padding
  Digits of_row, of_group;
  bool wraps;  // The digits count in a dense tensor, and this one is not.
  std::int64_t width, stride[2];

  // Whether of_row(row) + of_group(group), in 32 bits, is the offset.
  [[nodiscard]] bool has_short_offsets() const {
    return !wraps && lesser(stride[0], stride[1]) >= 0 &&
           ceil_div(rows * groups, width) * stride[0] + width * stride[1] <= UINT32_MAX;
  }

  [[nodiscard]] __device__ std::int64_t offset(std::int64_t row, std::int64_t group) const {
    const std::int64_t flat = of_row(row) + of_group(group);
    return wraps ? flat / width * stride[0] + flat % width * stride[1] : flat;
  }

  // visit(put) calls put(offset, scale) for each scale, which the type holds exactly.
  template <class Visit>
  __device__ __forceinline__ void store_each(Visit visit) const {
    auto* bytes = static_cast<std::uint8_t*>(data);
    if (dtype == KASSAY_F32) {
      visit([&](auto at, float scale) { static_cast<float*>(data)[at] = scale; });
    } else if (dtype == KASSAY_E8M0) {
      visit([&](auto at, float scale) {
        bytes[at] = static_cast<std::uint8_t>(bit_cast<std::uint32_t>(scale) >> 23);
      });
    } else {
      visit([&](auto at, float scale) { bytes[at] = from_float<E4m3fn>(scale).bits; });
    }
  }

  __device__ void store(std::int64_t at, float scale) const {
    store_each([&](auto put) { put(at, scale); });
  }
};

inline Scales scales_of(const kassay_call* call, std::int64_t m, std::int64_t used) {
  const kassay_tensor& t = tensor(call, "scale");
  const auto is = [&](const char* name) { return parameter_is(call, "scale_layout", name); };
  const auto padded = [](std::int64_t count, int multiple) { return ceil_div(count, multiple) * multiple; };
  const std::int64_t rows = padded(m, is("128x4") ? 128 : is("8x4") ? 8 : is("32x8") ? 256 : 1);
  const std::int64_t groups = padded(used, is("row-major") || is("column-major") ? 1 : is("32x8") ? 8 : 4);
  const auto with = [&](Digits of_row, Digits of_group, bool wraps) {
    return Scales{
        t.data, t.dtype, rows, groups, of_row, of_group, wraps, t.shape[1], {t.strides[0], t.strides[1]}};
  };
  const bool gaps = t.strides[0] != t.shape[1] || t.strides[1] != 1;
  if (is("128x4")) return with({128 * groups, 5, 16, 2, 4}, {512, 2, 1}, gaps);
  if (is("8x4")) return with({8 * groups, 3, 4}, {32, 2, 1}, gaps);
  if (is("32x8")) return with({32 * groups, 4, 4, 1, 1}, {256, 2, 64, 1, 2}, gaps);
  if (is("packed-column-major")) return with({4}, {4 * rows, 2, 1}, gaps);
  if (is("column-major"))
    return t.shape[1] == rows ? with({t.strides[1]}, {t.strides[0]}, false) : with({1}, {rows}, gaps);
  return t.shape[1] == groups ? with({t.strides[0]}, {t.strides[1]}, false) : with({groups}, {1}, gaps);
}

}  // namespace kassay::kernels::quant
