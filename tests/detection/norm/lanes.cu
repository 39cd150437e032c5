// An RMSNorm with one block for each row, and the faults that need lanes, barriers or a grid.
#include "framework/specimen.h"
#include "kassay/device/kernels/call.h"
#include "kassay/device/kernels/pack.h"
#include "kassay/device/kernels/reduce.h"

namespace kassay::kernels {
namespace {

enum class Flaw : std::uint8_t { None, HalfWave, NoBarrier, AssumesAlignment, RowsOnGridY };

constexpr int kThreads = 128;

template <class T>
__global__ void rmsnorm(View<const T, 2> x, const void* weight, kassay_dtype weight_dtype, View<T, 2> y,
                        float eps, float offset, Flaw flaw) {
  constexpr int N = kPackSize<T>;
  __shared__ float of_wave[kThreads / kWaveSize];
  const std::int64_t n = x.shape[1], row = blockIdx.x + blockIdx.y;
  const auto load = [&](std::int64_t at) {
    const bool trusting = flaw == Flaw::AssumesAlignment && n % N == 0;
    return to_float(trusting ? load_pack<N>(x.at(row, at)) : load_pack<N>(x.at(row, at), n - at));
  };

  float sum = 0;
  for (std::int64_t at = threadIdx.x * N; at < n; at += kThreads * N) {
    for (const float v : load(at).x) sum += v * v;
  }
  sum = wave_sum(sum, flaw == Flaw::HalfWave ? 32 : kWaveSize);
  if (lane_id() == 0) of_wave[wave_id()] = sum;
  if (flaw == Flaw::NoBarrier) {
    sync_wave();
  } else {
    __syncthreads();
  }
  sum = 0;
  for (const float part : of_wave) sum += part;
  const float r = rsqrtf(sum / static_cast<float>(n) + eps);

  for (std::int64_t at = threadIdx.x * N; at < n; at += kThreads * N) {
    Pack<float, N> v = load(at);
    const Pack<float, N> w = load_floats<N>(weight_dtype, weight, at, n - at);
    for (int i = 0; i < N; ++i) v.x[i] *= r * (w.x[i] + offset);
    store_pack(y.at(row, at), from_float<T>(v), n - at);
  }
}

detection::Run with(Flaw flaw) {
  return [flaw](const kassay_call* call) {
    const kassay_tensor &x = tensor(call, "x"), &weight = tensor(call, "weight");
    const Extent grid = flaw == Flaw::RowsOnGridY ? Extent(1, x.shape[0]) : Extent(x.shape[0]);
    return dispatch<F16, Bf16, float>(call, x.dtype, [&]<class T>(T) {
      return launch(call, rmsnorm<T>, grid, kThreads, 0, view<const T, 2>(call, "x"), weight.data,
                    weight.dtype, view<T, 2>(call, "y"), static_cast<float>(parameter(call, "eps")),
                    static_cast<float>(parameter(call, "weight_offset")), flaw);
    });
  };
}

using detection::Kind;

const detection::Specimens kSpecimens(
    {{"32-lane reduction on 64 lanes", Kind::Wave, "rmsnorm", with(Flaw::HalfWave),
      "32 lanes of a 64-lane wave"},
     {"missing barrier", Kind::Race, "rmsnorm", with(Flaw::NoBarrier), "not declared non-deterministic"},
     {"vector load at any address", Kind::Align, "rmsnorm", with(Flaw::AssumesAlignment), "misaligned",
      "offset.x"},
     {.name = "rows on the grid's y axis",
      .kind = Kind::Grid,
      .op = "rmsnorm",
      .run = with(Flaw::RowsOnGridY),
      .says = "grid",
      .first = "m=65537,n=9",
      .huge = true}},
    {{"two waves that meet in shared memory", {"rmsnorm"}, with(Flaw::None), {.convention = "round-once"}}});

}  // namespace
}  // namespace kassay::kernels
