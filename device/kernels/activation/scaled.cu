// y = clamp(silu(first half of x) · second half / scale, ±qmax) in fp8, in fp32 with one rounding.
#include "kassay/device/kernels/activation/elementwise.h"
#include "kassay/device/kernels/activation/functions.h"

namespace kassay::kernels {
namespace {

struct Quantizer {
  float inverse_scale;
  float qmax;
  kassay_dtype dtype;

  template <int N>
  __device__ Pack<std::uint8_t, N> operator()(Pack<float, N> values) const {
#pragma unroll
    for (float& value : values.x) value = clamp_magnitude(value * inverse_scale, qmax);
    return quantize(dtype, values);
  }
};

struct ScaledOutput {
  using Stored = std::uint8_t;

  const float* scale;
  float qmax;
  kassay_dtype dtype;

  __device__ Quantizer prepare() const { return {1.0F / *scale, qmax, dtype}; }
};

struct ScaledMatrix {
  ScaledOutput output;
  View<std::uint8_t, 2> y;

  template <int N>
  __device__ void store(std::int64_t row, std::int64_t column, const Pack<float, N>& values,
                        int count) const {
    store_pack(y.at(row) + column, output.prepare()(values), count);
  }
};

kassay_status run(const kassay_call* call) {
  const ScaledOutput output{view<const float, 1>(call, "scale").data,
                            static_cast<float>(parameter(call, "qmax")), tensor(call, "y").dtype};
  if (kassay_find_tensor(call, "x") == nullptr) {
    return launch_over_packs(call, activate_any_form<Silu, ScaledMatrix>, halves_of(call, true),
                             ScaledMatrix{output, view<std::uint8_t, 2>(call, "y")});
  }
  return dispatch<F16, Bf16, float>(call, tensor(call, "x").dtype, [&]<class T>(T) {
    return launch_elementwise<Silu, true, T>(call, output);
  });
}

const Registration kScaled(activation_kernel("scaled_silu_and_mul", run));

}  // namespace
}  // namespace kassay::kernels
