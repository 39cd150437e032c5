// What both RMSNorm plugins take from a call, in the order of the kernel's parameters.
#pragma once

#include <hip/hip_runtime.h>

#include "plugin.h"

struct Arguments {
  explicit Arguments(const kassay_call* call) {
    const kassay_tensor *in = kassay_find_tensor(call, "x"), *out = kassay_find_tensor(call, "y");
    const kassay_tensor* scales = kassay_find_tensor(call, "weight");
    x = static_cast<_Float16*>(in->data);
    weight = static_cast<_Float16*>(scales->data);
    y = static_cast<_Float16*>(out->data);
    x_stride = in->strides[0];
    y_stride = out->strides[0];
    n = in->shape[1];
    eps = kassay_find_parameter(call, "eps")->number;
    offset = kassay_find_parameter(call, "weight_offset")->number;
    rows = in->shape[0];
    if (in->dtype != KASSAY_F16 || scales->dtype != KASSAY_F16) refusal = "it takes only f16";
    if (in->strides[1] != 1 || out->strides[1] != 1 || scales->strides[0] != 1)
      refusal = "it takes only dense rows";
  }

  _Float16 *x, *weight, *y;
  int64_t x_stride, y_stride, n;
  float eps, offset;

  int64_t rows;
  const char* refusal = nullptr;
};

inline kassay_status status_of(const kassay_call* call, hipError_t error) {
  return error == hipSuccess ? KASSAY_OK : kassay_refuse(call, KASSAY_FAILED, hipGetErrorString(error));
}
