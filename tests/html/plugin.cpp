// One right kernel and three wrong ones for f32, with markup in the texts that a plugin supplies.
#include "kassay/device/plugin.h"

#include <array>
#include <cmath>

namespace {

constexpr const char* kMarkup =
    "</pre><img id=injected src=x onerror=\"document.title='run'\"> &amp; \x1b[31m";

kassay_status apply(const kassay_call* call, float (*function)(float), int64_t vector) {
  const kassay_tensor &x = *kassay_find_tensor(call, "x"), &y = *kassay_find_tensor(call, "y");
  if (x.dtype != KASSAY_F32) return kassay_refuse(call, KASSAY_DECLINED, kMarkup);
  for (int64_t i = 0; i < y.shape[0]; ++i) {
    for (int64_t j = 0; j < y.shape[1] / vector * vector; ++j)
      static_cast<float*>(y.data)[i * y.strides[0] + j] =
          function(static_cast<float*>(x.data)[i * x.strides[0] + j]);
  }
  return KASSAY_OK;
}

float silu(float x) { return x / (1 + std::exp(-x)); }
float gelu_tanh(float x) { return x / (1 + std::exp(-1.5957691F * (x + 0.044715F * x * x * x))); }

constexpr std::array<kassay_kernel, 4> kKernels{{
    {"silu", [](const kassay_call* call) { return apply(call, silu, 1); }},
    {"gelu", [](const kassay_call* call) { return apply(call, gelu_tanh, 1); }},
    {"gelu_tanh", [](const kassay_call* call) { return apply(call, gelu_tanh, 8); }},
    {"gelu_quick", [](const kassay_call* call) { return kassay_refuse(call, KASSAY_FAILED, kMarkup); }},
}};

}  // namespace

const kassay_plugin* kassay_get_plugin() {
  static const kassay_plugin plugin{KASSAY_ABI_VERSION, KASSAY_PLATFORM_HOST, kMarkup, kKernels.data(),
                                    kKernels.size()};
  return &plugin;
}
