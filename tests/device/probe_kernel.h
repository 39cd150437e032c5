// For the tests' kernels, which take their buffers by position.
#pragma once

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels {

template <class T>
T* buffer(const kassay_call* call, int position) {
  return static_cast<T*>(call->tensors[position].data);
}

inline std::int64_t integer(const kassay_call* call, const char* name) {
  return static_cast<std::int64_t>(parameter(call, name));
}

}  // namespace kassay::kernels
