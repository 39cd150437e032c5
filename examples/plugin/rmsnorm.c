/* A plugin in plain C, on host memory.
 *
 *   cc -O2 -shared -fPIC -I<prefix>/include rmsnorm.c -lm -o libmine.so
 *   verify --plugin libmine.so --op rmsnorm */
#include <kassay/device/plugin.h>
#include <math.h>

static void rmsnorm_row(const float* x, const float* weight, float* y, int64_t n, float eps, float offset) {
  double squares = 0;
  for (int64_t i = 0; i < n; ++i) squares += (double)x[i] * x[i];
  const float scale = (float)(1 / sqrt(squares / (double)n + eps));
  for (int64_t i = 0; i < n; ++i) y[i] = x[i] * scale * (weight[i] + offset);
}

static kassay_status run(const kassay_call* call) {
  const kassay_tensor* x = kassay_find_tensor(call, "x");
  const kassay_tensor* weight = kassay_find_tensor(call, "weight");
  const kassay_tensor* y = kassay_find_tensor(call, "y");
  if (x->dtype != KASSAY_F32) return kassay_refuse(call, KASSAY_DECLINED, "it takes only f32");
  if (x->strides[1] != 1 || y->strides[1] != 1 || weight->strides[0] != 1)
    return kassay_refuse(call, KASSAY_DECLINED, "it takes only dense rows");
  const float eps = (float)kassay_find_parameter(call, "eps")->number;
  const float offset = (float)kassay_find_parameter(call, "weight_offset")->number;
  for (int64_t row = 0; row < x->shape[0]; ++row) {
    rmsnorm_row((const float*)x->data + row * x->strides[0], weight->data,
                (float*)y->data + row * y->strides[0], x->shape[1], eps, offset);
  }
  return KASSAY_OK;
}

const kassay_plugin* kassay_get_plugin(void) {
  static const kassay_kernel kKernels[] = {{.op = "rmsnorm", .run = run, .flags = KASSAY_MAY_ALIAS}};
  static const kassay_plugin kPlugin = {KASSAY_ABI_VERSION, KASSAY_PLATFORM_HOST, "my", kKernels, 1};
  return &kPlugin;
}
