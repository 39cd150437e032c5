// An f32 SiLU that takes only rows of whole waves. PICKY names a fault, or changes what it takes.
#include <math.h>
#include <stdlib.h>

#include "kassay/device/plugin.h"

static int asked(const char* word) {
  const char* given = getenv("PICKY");
  return given != NULL && strstr(given, word) != NULL;
}

static kassay_status silu(const kassay_call* call) {
  const kassay_tensor *x = kassay_find_tensor(call, "x"), *y = kassay_find_tensor(call, "y");
  const int64_t m = x->shape[0], n = x->shape[1];
  if (x->dtype != KASSAY_F32) return kassay_refuse(call, KASSAY_DECLINED, "only f32");
  if (n % 64 != 0 && !asked("any-width")) return kassay_refuse(call, KASSAY_DECLINED, "n % 64 != 0");
  const int64_t y_step = asked("dense-y") ? 1 : y->strides[1];
  const int drops_nan = asked("drops-nan"), is_off = asked("narrow") && m > 10 && n != 4096;
  const int declines_nan = asked("declines-nan");
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      const double in = ((const float*)x->data)[i * x->strides[0] + j * x->strides[1]];
      if (isnan(in) && declines_nan) return kassay_refuse(call, KASSAY_DECLINED, "NaN");
      const double out = isnan(in) && drops_nan ? 0 : in / (1 + exp(-in));
      ((float*)y->data)[i * y->strides[0] + j * y_step] = (float)(is_off ? 1.01 * out : out);
    }
  }
  return KASSAY_OK;
}

const kassay_plugin* kassay_get_plugin(void) {
  static kassay_kernel kernel = {.op = "silu", .run = silu};
  static const kassay_plugin kPlugin = {KASSAY_ABI_VERSION, KASSAY_PLATFORM_HOST, "picky", &kernel, 1};
  kernel.flags = asked("inner") ? KASSAY_INNER_STRIDES : 0;
  return &kPlugin;
}
