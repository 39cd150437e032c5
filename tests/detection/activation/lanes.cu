// Activation faults that need lanes and real vector loads.
#include "framework/specimen.h"
#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels {
namespace {

// A row for each wave, in which lane l takes the columns from l on, a wave's width apart.
template <class T>
__global__ void silu_on_32_lanes(View<const T, 2> x, View<T, 2> y) {
  if (lane_id() >= 32) return;
  for (std::int64_t j = lane_id(); j < y.shape[1]; j += kWaveSize) {
    const float value = to_float(*x.at(blockIdx.x, j));
    *y.at(blockIdx.x, j) = from_float<T>(value / (1 + expf(-value)));
  }
}

// It checks that a row begins on a vector, but not that the row's second half does.
template <class T>
__global__ void silu_and_mul_on_vectors(View<const T, 2> x, View<T, 2> y) {
  constexpr int N = kPackSize<T>;
  const std::int64_t n = y.shape[1];
  const T* row = x.at(blockIdx.x);
  for (std::int64_t j = threadIdx.x * N; j < n; j += blockDim.x * N) {
    const bool whole = j + N <= n && is_aligned(row, 16);
    Pack<float, N> values = to_float(whole ? load_pack<N>(row + n + j) : load_pack<N>(row + n + j, n - j));
    const Pack<float, N> gates = to_float(load_pack<N>(row + j, n - j));
    for (int i = 0; i < N; ++i) values.x[i] *= gates.x[i] / (1 + expf(-gates.x[i]));
    store_pack(y.at(blockIdx.x) + j, from_float<T>(values), n - j);
  }
}

template <bool kGated>
kassay_status run(const kassay_call* call) {
  const kassay_tensor& y = tensor(call, "y");
  return dispatch<F16, Bf16, float>(call, y.dtype, [&]<class T>(T) {
    return launch(call, kGated ? silu_and_mul_on_vectors<T> : silu_on_32_lanes<T>, y.shape[0], kWaveSize, 0,
                  view<const T, 2>(call, "x"), view<T, 2>(call, "y"));
  });
}

using detection::Kind;

const detection::Specimens kFaults({
    {"only 32 of a wave's lanes work", Kind::Wave, "silu", run<false>, "columns 32 to 63 of every 64"},
    {"a vector load of the second half is misaligned", Kind::Align, "silu_and_mul", run<true>, "aligned",
     "n=12/"},
});

}  // namespace
}  // namespace kassay::kernels
