// An ordinary HIP plugin. The same file runs on an MI300 and under isa:gfx942.
#include "rmsnorm_call.h"
#include "rmsnorm_kernel.h"

static kassay_status run(const kassay_call* call) {
  const Arguments a(call);
  if (a.refusal != nullptr) return kassay_refuse(call, KASSAY_DECLINED, a.refusal);
  if (a.rows == 0) return KASSAY_OK;
  hipLaunchKernelGGL(rmsnorm, a.rows, 256, 0, static_cast<hipStream_t>(call->stream), a.x, a.weight, a.y,
                     a.x_stride, a.y_stride, a.n, a.eps, a.offset);
  return status_of(call, hipGetLastError());
}

const kassay_plugin* kassay_get_plugin() {
  static const kassay_kernel kKernel{
      .op = "rmsnorm", .run = run, .flags = KASSAY_MAY_ALIAS | KASSAY_CAPTURABLE};
  static const kassay_plugin kPlugin{KASSAY_ABI_VERSION, KASSAY_PLATFORM_HIP, "my HIP", &kKernel, 1};
  return &kPlugin;
}
