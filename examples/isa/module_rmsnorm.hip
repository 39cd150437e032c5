// A plugin that launches the kernel `rmsnorm` of a code object: clang's rmsnorm.co, or triton_rmsnorm.py's.
//
//   CODE_OBJECT=build-mine/rmsnorm.co ./verify --device isa:gfx942 --plugin build-mine/libmodule_rmsnorm.so
#include <cstdlib>

#include "rmsnorm_call.h"

static hipFunction_t kernel = nullptr;

static kassay_status plan(const kassay_call* call, kassay_plan* /*needs*/) {
  if (const char* refusal = Arguments(call).refusal) return kassay_refuse(call, KASSAY_DECLINED, refusal);
  if (kernel != nullptr) return KASSAY_OK;
  const char* path = std::getenv("CODE_OBJECT");
  if (path == nullptr) return kassay_refuse(call, KASSAY_DECLINED, "CODE_OBJECT names no file");
  hipModule_t module = nullptr;
  const hipError_t loaded = hipModuleLoad(&module, path);
  return status_of(call, loaded != hipSuccess ? loaded : hipModuleGetFunction(&kernel, module, "rmsnorm"));
}

static kassay_status run(const kassay_call* call) {
  Arguments a(call);
  if (a.rows == 0) return KASSAY_OK;
  // Triton adds two pointers to scratch memory, and its shared memory is dynamic.
  void* no_scratch = nullptr;
  constexpr unsigned kSharedBytes = 1024;
  void* values[] = {&a.x, &a.weight, &a.y,      &a.x_stride, &a.y_stride,
                    &a.n, &a.eps,    &a.offset, &no_scratch, &no_scratch};
  return status_of(call, hipModuleLaunchKernel(kernel, a.rows, 1, 1, 256, 1, 1, kSharedBytes,
                                               static_cast<hipStream_t>(call->stream), values, nullptr));
}

const kassay_plugin* kassay_get_plugin() {
  static const kassay_kernel kKernel{
      .op = "rmsnorm", .run = run, .plan = plan, .flags = KASSAY_MAY_ALIAS | KASSAY_CAPTURABLE};
  static const kassay_plugin kPlugin{KASSAY_ABI_VERSION, KASSAY_PLATFORM_HIP, "my code object's", &kKernel,
                                     1};
  return &kPlugin;
}
