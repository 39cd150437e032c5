// y = g · sigmoid(alpha · g) · (u + addend), with g = min(gate, limit) and u = clamp(up, ±limit), in fp32
// with one rounding. The clamps keep NaN.
#include "kassay/device/kernels/activation/elementwise.h"
#include "kassay/device/kernels/activation/functions.h"

namespace kassay::kernels {
namespace {

struct Swiglu {
  float slope;  // -alpha · log2(e)
  float limit, addend;
  float gate_limit, activation_limit;  // One of them is infinite.

  __device__ float operator()(float gate, float up) const {
    const float g = gate > gate_limit ? gate_limit : gate;
    const float f = times_sigmoid(g, g * slope);
    return (f > activation_limit ? activation_limit : f) * (clamp_magnitude(up, limit) + addend);
  }
};

template <class T>
__global__ void __launch_bounds__(kOperandThreads)
    swiglu_clamped(PackGrid grid, Halves halves, bool interleaved, Swiglu swiglu, AnyMatrix y) {
  constexpr int N = kOperandPack;
  const PackPlace at = grid.own_place();
  if (at.count == 0) return;
  const T* gate = static_cast<const T*>(halves.gate.data) + at.row * halves.gate.stride;
  const T* up = static_cast<const T*>(halves.up.data) + at.row * halves.up.stride;
  // Interleaved, the two packs are neighbours, and each holds half of the pairs.
  const int first_count = interleaved ? lesser(2 * at.count, N) : at.count;
  gate += (interleaved ? 2 : 1) * at.column;
  up += interleaved ? 2 * at.column + first_count : halves.up_column + at.column;
  Pack<T, N> a, b;
  // Under one branch, both loads fly at once.
  if (at.count == N && is_aligned(gate, 16) && is_aligned(up, 16)) {
    a = load_pack<N>(gate);
    b = load_pack<N>(up);
  } else {
    a = load_pack<N>(gate, first_count);
    b = load_pack<N>(up, 2 * at.count - first_count);
  }
  const Pack<float, N> first = to_float(a), second = to_float(b);
  Pack<float, N> result;
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    const int j = i + N / 2;
    result.x[i] =
        swiglu(interleaved ? first.x[2 * i] : first.x[i], interleaved ? first.x[2 * i + 1] : second.x[i]);
    result.x[j] =
        swiglu(interleaved ? second.x[2 * i] : first.x[j], interleaved ? second.x[2 * i + 1] : second.x[j]);
  }
  y.store_as<T>(at.row, at.column, result, at.count);
}

kassay_status run_clamped(const kassay_call* call) {
  const Halves halves = halves_of(call, true);
  if (halves.gate.dtype != halves.up.dtype) return decline(call, "gate and up differ in dtype");
  const bool interleaved = kassay_find_tensor(call, "x") != nullptr && parameter(call, "interleaved") != 0;
  const bool clamps_gate = parameter_is(call, "clamped", "gate");
  const auto limit = static_cast<float>(parameter(call, "limit"));
  constexpr float kNoLimit = __builtin_huge_valf();
  const Swiglu swiglu{.slope = static_cast<float>(parameter(call, "alpha") * -1.4426950408889634),
                      .limit = limit,
                      .addend = static_cast<float>(parameter(call, "addend")),
                      .gate_limit = clamps_gate ? limit : kNoLimit,
                      .activation_limit = clamps_gate ? kNoLimit : limit};
  return dispatch<F16, Bf16, float>(call, halves.gate.dtype, [&]<class T>(T) {
    return launch_over_packs(call, swiglu_clamped<T>, halves, interleaved, swiglu, any_matrix(call, "y"));
  });
}

const Registration kClamped(activation_kernel("swiglu_clamped", run_clamped));

}  // namespace
}  // namespace kassay::kernels
