// What the codes of an fp8 cache stand for, in shared memory. A look-up is quicker than decoding, and one
// kernel serves all four formats.
#pragma once

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels::attention {

// Every fp8 value is exact in each T.
template <class T>
struct CodeTable {
  static constexpr int kCodes = 256;
  T values[kCodes];

  // By the whole block, before a barrier. A cache of T needs no table.
  __device__ __forceinline__ void fill(kassay_dtype dtype) {
    if (dtype == kOwnDtype) return;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < kCodes; i += blockDim.x) {
      const auto code = static_cast<std::uint8_t>(i);
      values[i] = from_float<T>(dtype == KASSAY_E4M3FN     ? to_float(E4m3fn{code})
                                : dtype == KASSAY_E4M3FNUZ ? to_float(E4m3fnuz{code})
                                : dtype == KASSAY_E5M2     ? to_float(E5m2{code})
                                                           : to_float(E5m2fnuz{code}));
    }
  }

  template <int N>
  __device__ __forceinline__ Pack<T, N> decode(const Pack<std::uint8_t, N>& codes) const {
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.x[i] = values[codes.x[i]];
    return pack;
  }

  static constexpr kassay_dtype kOwnDtype = dtype_of<T>();
};

}  // namespace kassay::kernels::attention
