// RMSNorm, an optional factor for each column, and 8-bit codes with one scale for each row.
#include "kassay/device/kernels/norm/launch.h"

namespace kassay::kernels::norm {
namespace {

kassay_status run(const kassay_call* call) {
  return dispatch<F16, Bf16>(call, tensor(call, "x").dtype,
                             [&]<class T>(T) { return launch_rows<T, true>(call); });
}

const Registration kDynamic(norm_kernel("rmsnorm_dynamicquant", run, KASSAY_NO_WEIGHT));
const Registration kAddDynamic(norm_kernel("add_rmsnorm_dynamicquant", run, KASSAY_NO_WEIGHT));
const Registration kSmooth(norm_kernel("rmsnorm_smoothquant", run, KASSAY_NO_WEIGHT));
const Registration kAddSmooth(norm_kernel("add_rmsnorm_smoothquant", run, KASSAY_NO_WEIGHT));

}  // namespace
}  // namespace kassay::kernels::norm
