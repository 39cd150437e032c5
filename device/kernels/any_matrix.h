// A matrix of f32, f16 or bf16 with dense rows, for the forms of an op that do not earn a kernel for each
// dtype.
#pragma once

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels {

// Null data means that the tensor is absent. Only `count` columns are moved, at any alignment unless it is
// Whole.
struct AnyMatrix {
  void* data;
  std::int64_t stride;
  kassay_dtype dtype;

  template <int N, class Count>
  __device__ __forceinline__ Pack<float, N> load(std::int64_t row, std::int64_t column, Count count) const {
    return load_floats<N>(dtype, data, row * stride + column, count);
  }

  template <int N, class Count>
  __device__ __forceinline__ void store(std::int64_t row, std::int64_t column, const Pack<float, N>& values,
                                        Count count) const {
    store_floats<N>(dtype, data, row * stride + column, values, count);
  }

  // The result of inputs of type T, which has that type unless they are f32.
  template <class T, int N, class Count>
  __device__ __forceinline__ void store_as(std::int64_t row, std::int64_t column,
                                           const Pack<float, N>& values, Count count) const {
    if constexpr (std::is_same_v<T, float>) {
      store(row, column, values, count);
    } else {
      store_pack(static_cast<T*>(data) + (row * stride + column), from_float<T>(values), count);
    }
  }
};

inline AnyMatrix any_matrix(const kassay_call* call, const char* name) {
  const kassay_tensor* found = kassay_find_tensor(call, name);
  return found == nullptr ? AnyMatrix{} : AnyMatrix{found->data, found->strides[0], found->dtype};
}

// Whether every run of `elements` in the tensor's last axis can move in aligned packs. An absent one can.
inline bool has_aligned_runs(const kassay_call* call, const char* name, int elements) {
  const kassay_tensor* t = kassay_find_tensor(call, name);
  return t == nullptr || (has_aligned_rows(*t, elements) && has_unit_inner_stride(*t) &&
                          t->shape[t->ndim - 1] % elements == 0);
}

}  // namespace kassay::kernels
