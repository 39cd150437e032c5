// A plugin on the portability header: one source for CUDA, HIP and the emulator.
#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels {
namespace {

template <class T>
__global__ void silu(View<const T, 2> x, View<T, 2> y) {
  for (std::int64_t i = threadIdx.x; i < x.shape[1]; i += blockDim.x) {
    const float value = to_float(*x.at(blockIdx.x, i));
    *y.at(blockIdx.x, i) = from_float<T>(value / (1 + expf(-value)));
  }
}

kassay_status run(const kassay_call* call) {
  const kassay_tensor& x = tensor(call, "x");
  if (x.shape[0] == 0) return KASSAY_OK;
  return dispatch<F16, Bf16, float>(call, x.dtype, [&]<class T>(T) {
    return launch(call, silu<T>, x.shape[0], 128, 0, view<const T, 2>(call, "x"), view<T, 2>(call, "y"));
  });
}

const Registration kSilu({.op = "silu", .run = run, .flags = KASSAY_MAY_ALIAS | KASSAY_CAPTURABLE});

}  // namespace
}  // namespace kassay::kernels
