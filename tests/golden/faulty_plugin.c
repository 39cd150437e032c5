/* An f32 SiLU that ignores the row stride of x, crashes on rows of 13 and hangs on rows of 17. */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "kassay/device/plugin.h"

static kassay_status silu(const kassay_call* call) {
  const kassay_tensor *x = kassay_find_tensor(call, "x"), *y = kassay_find_tensor(call, "y");
  const int64_t n = x->shape[1];
  if (n == 13) abort();
  if (n == 17) pause();
  for (int64_t row = 0; row < x->shape[0]; ++row) {
    for (int64_t i = 0; i < n; ++i) {
      const float value = ((const float*)x->data)[row * n + i];
      ((float*)y->data)[row * y->strides[0] + i] = value / (1 + expf(-value));
    }
  }
  return KASSAY_OK;
}

const kassay_plugin* kassay_get_plugin(void) {
  static const kassay_kernel kernel = {.op = "silu", .run = silu};
  static const kassay_plugin plugin = {KASSAY_ABI_VERSION, KASSAY_PLATFORM_HOST, "faulty", &kernel, 1};
  return &plugin;
}
