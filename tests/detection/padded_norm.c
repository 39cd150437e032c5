// An f32 RMSNorm that divides by n rounded up to a power of two. At n = 255 a known bug gives the same
// output.
#include <math.h>

#include "kassay/device/plugin.h"

static kassay_status rmsnorm(const kassay_call* call) {
  const kassay_tensor *x = kassay_find_tensor(call, "x"), *y = kassay_find_tensor(call, "y");
  const float* weight = kassay_find_tensor(call, "weight")->data;
  const int64_t n = x->shape[1];
  const double divisor = exp2(ceil(log2((double)n))), eps = kassay_find_parameter(call, "eps")->number;
  for (int64_t i = 0; i < x->shape[0]; ++i) {
    const float* in = (const float*)x->data + i * x->strides[0];
    float* out = (float*)y->data + i * y->strides[0];
    double sum = 0;
    for (int64_t j = 0; j < n; ++j) sum += (double)in[j] * in[j];
    for (int64_t j = 0; j < n; ++j) out[j] = (float)(in[j] / sqrt(sum / divisor + eps) * weight[j]);
  }
  return KASSAY_OK;
}

const kassay_plugin* kassay_get_plugin(void) {
  static const kassay_kernel kKernel = {.op = "rmsnorm", .run = rmsnorm};
  static const kassay_plugin kPlugin = {KASSAY_ABI_VERSION, KASSAY_PLATFORM_HOST, "padded", &kKernel, 1};
  return &kPlugin;
}
