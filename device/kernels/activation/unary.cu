// y = f(x), in fp32 with one rounding.
#include "kassay/device/kernels/activation/elementwise.h"
#include "kassay/device/kernels/activation/functions.h"

namespace kassay::kernels {
namespace {

template <class Function>
kassay_kernel unary(const char* op) {
  return activation_kernel(op, run_elementwise<Function, false>, KASSAY_MAY_ALIAS);
}

const Registration kSilu(unary<Silu>("silu"));
const Registration kGelu(unary<Gelu>("gelu"));
const Registration kGeluTanh(unary<GeluTanh>("gelu_tanh"));
const Registration kGeluNew(unary<GeluTanh>("gelu_new"));
const Registration kGeluFast(unary<GeluTanh>("gelu_fast"));
const Registration kGeluQuick(unary<GeluQuick>("gelu_quick"));

}  // namespace
}  // namespace kassay::kernels
