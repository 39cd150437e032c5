// Tensors whose dtype is known only at run time, so that one instantiation of a kernel serves them all.
#pragma once

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels::layer {

using Index = std::int64_t;

// Strides are in elements, and the last is 1 unless it is the only one. Null data means that it is absent.
struct Operand {
  void* data;
  kassay_dtype dtype;
  Index stride[3];

  __device__ Index offset(Index i, Index j = 0, Index k = 0) const {
    return i * stride[0] + j * stride[1] + k * stride[2];
  }

  __device__ float load(Index at) const { return load_float(dtype, data, at); }
  __device__ void store(Index at, float value) const { store_float(dtype, data, at, value); }
  template <int N, class Count>
  __device__ Pack<float, N> load(Index at, Count count) const {
    return load_floats<N>(dtype, data, at, count);
  }
  template <int N>
  __device__ void store(Index at, const Pack<float, N>& values, Index count) const {
    store_floats(dtype, data, at, values, count);
  }

  // Of an i32 or i64 vector.
  __device__ Index integer(Index i) const {
    if (dtype == KASSAY_I64) return static_cast<const std::int64_t*>(data)[offset(i)];
    return static_cast<const std::int32_t*>(data)[offset(i)];
  }
};

inline Operand operand(const kassay_call* call, const char* name) {
  Operand result{};
  const kassay_tensor* found = kassay_find_tensor(call, name);
  if (found == nullptr) return result;
  result.data = found->data;
  result.dtype = found->dtype;
  for (int axis = 0; axis < found->ndim; ++axis) result.stride[axis] = found->strides[axis];
  return result;
}

__device__ __forceinline__ Index thread_in_grid() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }

}  // namespace kassay::kernels::layer
