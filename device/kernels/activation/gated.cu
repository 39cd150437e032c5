// y = f(first half of x) · second half, in fp32 with one rounding.
#include "kassay/device/kernels/activation/elementwise.h"
#include "kassay/device/kernels/activation/functions.h"

namespace kassay::kernels {
namespace {

const Registration kSilu(activation_kernel("silu_and_mul", run_elementwise<Silu, true>));
const Registration kGelu(activation_kernel("gelu_and_mul", run_elementwise<Gelu, true>));
const Registration kGeluTanh(activation_kernel("gelu_tanh_and_mul", run_elementwise<GeluTanh, true>));

}  // namespace
}  // namespace kassay::kernels
