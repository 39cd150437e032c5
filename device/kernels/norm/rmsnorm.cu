// y = v · rsqrt(mean(v²) + eps) · (weight + weight_offset), by row or by head; v is x or x + residual.
#include "kassay/device/kernels/norm/launch.h"

namespace kassay::kernels::norm {
namespace {

kassay_status run(const kassay_call* call) {
  return dispatch<F16, Bf16, float>(call, tensor(call, "x").dtype,
                                    [&]<class T>(T) { return launch_rows<T, false>(call); });
}

const Registration kPlain(norm_kernel("rmsnorm", run));
const Registration kAdd(norm_kernel("add_rmsnorm", run));
const Registration kHead(norm_kernel("head_rmsnorm", run));

}  // namespace
}  // namespace kassay::kernels::norm
