// A merge with a lane for each split, for the faults that need real waves and barriers.
#include "framework/specimen.h"
#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels {
namespace {

constexpr int kThreads = 4 * kWaveSize;

// The first wave works out the weights, and then all threads take columns.
template <class T>
__global__ void merge_on_lanes(View<const float, 4> values, View<const float, 3> lses, View<T, 3> out,
                               View<float, 2> total_lse, int summed_lanes, bool barrier) {
  __shared__ float weights[kWaveSize];
  const int token = int(blockIdx.x), head = int(blockIdx.y);
  if (wave_id() == 0) {
    const float lse = lane_id() < lses.shape[1] ? *lses.at(token, lane_id(), head) : -INFINITY;
    const float top = fmaxf(wave_max(lse), -3e38F),
                total = shuffle(wave_sum(expf(lse - top), summed_lanes), 0);
    weights[lane_id()] = total == 0 ? 0 : expf(lse - top) / total;
    if (lane_id() == 0) *total_lse.at(token, head) = top + logf(total);
    sync_wave();
  }
  if (barrier) __syncthreads();
  for (int c = int(threadIdx.x); c < out.shape[2]; c += kThreads) {
    float sum = 0;
    for (int s = 0; s < lses.shape[1]; ++s)
      sum += weights[s] == 0 ? 0 : weights[s] * *values.at(token, s, head, c);
    *out.at(token, head, c) = from_float<T>(sum);
  }
}

template <int kSummedLanes, bool kBarrier>
kassay_status run(const kassay_call* call) {
  const kassay_tensor& values = tensor(call, "split_out");
  if (values.dtype != KASSAY_F32 || values.shape[1] > kWaveSize || call->input_count != 2 ||
      call->output_count != 2 || parameter_is(call, "lse_base", "2") ||
      parameter_is(call, "split_lse_base", "2") || parameter_is(call, "empty_split", "inf") ||
      parameter_is(call, "empty_row", "inf")) {
    return decline(call, "only the plain form is supported");
  }
  return dispatch<F16, Bf16>(call, tensor(call, "out").dtype, [&]<class T>(T) {
    return launch(call, merge_on_lanes<T>, {values.shape[0], values.shape[2]}, kThreads, 0,
                  view<const float, 4>(call, "split_out"), view<const float, 3>(call, "split_lse"),
                  view<T, 3>(call, "out"), view<float, 2>(call, "lse"), kSummedLanes, kBarrier);
  });
}

using detection::Kind;

const detection::Specimens kFaults({
    {"the weights of 64 lanes are summed over 32", Kind::Wave, "mla_merge", run<32, true>, "", "splits=33"},
    {"no barrier follows the weights", Kind::Race, "mla_merge", run<kWaveSize, false>, "in one run and",
     "tokens=3,splits=4"},
});

}  // namespace
}  // namespace kassay::kernels
