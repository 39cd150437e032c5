// The launcher's side: typed access to a call, dispatch on dtypes, and declining.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kassay/device/portable.h"

namespace kassay::kernels {

using namespace gpu;  // NOLINT(google-build-using-namespace): kernels are written in its words.

template <class T>
constexpr kassay_dtype dtype_of() {
  if constexpr (std::is_same_v<T, F16>) return KASSAY_F16;
  if constexpr (std::is_same_v<T, Bf16>) return KASSAY_BF16;
  if constexpr (std::is_same_v<T, E4m3fn>) return KASSAY_E4M3FN;
  if constexpr (std::is_same_v<T, E4m3fnuz>) return KASSAY_E4M3FNUZ;
  if constexpr (std::is_same_v<T, E5m2>) return KASSAY_E5M2;
  if constexpr (std::is_same_v<T, E5m2fnuz>) return KASSAY_E5M2FNUZ;
  if constexpr (std::is_same_v<T, std::int8_t>) return KASSAY_I8;
  if constexpr (std::is_same_v<T, std::int32_t>) return KASSAY_I32;
  if constexpr (std::is_same_v<T, std::int64_t>) return KASSAY_I64;
  if constexpr (std::is_same_v<T, E2m1Pair>) return KASSAY_E2M1;
  if constexpr (std::is_same_v<T, E8m0>) return KASSAY_E8M0;
  return std::is_same_v<T, double> ? KASSAY_F64 : KASSAY_F32;
}

template <class A, class B>
__host__ __device__ constexpr auto ceil_div(A a, B b) {
  return (a + b - 1) / b;
}

// std::min and std::max for device code.
template <class A, class B>
__host__ __device__ constexpr std::common_type_t<A, B> lesser(A a, B b) {
  return b < a ? b : a;
}

template <class A, class B>
__host__ __device__ constexpr std::common_type_t<A, B> greater(A a, B b) {
  return a < b ? b : a;
}

inline kassay_status decline(const kassay_call* call, const char* reason) {
  return kassay_refuse(call, KASSAY_DECLINED, reason);
}

// A tensor that the op always has. For an optional one use kassay_find_tensor.
inline const kassay_tensor& tensor(const kassay_call* call, const char* name) {
  return *kassay_find_tensor(call, name);
}

inline double parameter(const kassay_call* call, const char* name) {
  return kassay_find_parameter(call, name)->number;
}

inline bool parameter_is(const kassay_call* call, const char* name, const char* word) {
  return std::strcmp(kassay_find_parameter(call, name)->text, word) == 0;
}

inline bool has_unit_inner_stride(const kassay_tensor& t) {
  return t.ndim == 0 || t.shape[t.ndim - 1] <= 1 || t.strides[t.ndim - 1] == 1;
}

// Whether each row starts on 16 bytes, and on a multiple of `elements`.
inline bool has_aligned_rows(const kassay_tensor& t, int elements = 8) {
  for (int axis = 0; axis + 1 < t.ndim; ++axis) {
    if (t.shape[axis] > 1 && t.strides[axis] % elements != 0) return false;
  }
  return is_aligned(t.data, 16);
}

// A tensor as a kernel argument. Null data means that an optional tensor is absent.
template <class T, int kRank>
struct View {
  T* data;
  std::int64_t shape[kRank];
  std::int64_t stride[kRank];

  // In elements. Indices left out at the end are 0.
  template <class... Indices>
  __host__ __device__ std::int64_t offset(Indices... indices) const {
    static_assert(sizeof...(Indices) <= kRank);
    std::int64_t sum = 0;
    int axis = 0;
    ((sum += static_cast<std::int64_t>(indices) * stride[axis++]), ...);
    return sum;
  }

  template <class... Indices>
  __host__ __device__ T* at(Indices... indices) const {
    return data + offset(indices...);
  }
};

// A view of e2m1 counts pairs.
template <class T, int kRank>
View<T, kRank> view(const kassay_call* call, const char* name) {
  View<T, kRank> result{};
  const kassay_tensor* found = kassay_find_tensor(call, name);
  if (found == nullptr) return result;
  result.data = static_cast<T*>(found->data);
  for (int axis = 0; axis < kRank; ++axis) {
    result.shape[axis] = found->shape[axis];
    result.stride[axis] = found->strides[axis];
    if (found->dtype == KASSAY_E2M1) (axis + 1 < kRank ? result.stride : result.shape)[axis] /= 2;
  }
  return result;
}

// Returns body(T{}) for the T among Types that is `dtype`, and declines if none is:
//   return dispatch<F16, Bf16>(call, x.dtype, [&]<class T>(T) { return launch(...); });
template <class... Types, class Body>
kassay_status dispatch(const kassay_call* call, kassay_dtype dtype, Body body) {
  kassay_status status = KASSAY_OK;
  const bool found = ((dtype == dtype_of<Types>() && (status = body(Types{}), true)) || ...);
  return found ? status : decline(call, "the kernel does not support this dtype");
}

}  // namespace kassay::kernels
