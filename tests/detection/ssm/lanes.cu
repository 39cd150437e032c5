// A cumulative sum whose fault needs lanes.
#include "framework/specimen.h"
#include "kassay/device/kernels/ssm/batch.h"

namespace kassay::kernels::ssm {
namespace {

// A wave for each chunk and head. Its shuffles reach back 16 lanes at most, which serves a wave of 32.
__global__ void cumsum_on_32_lanes(Batch batch, StepSizes steps, View<float, 3> delta, View<float, 3> decay) {
  const Index chunk = blockIdx.x, head = blockIdx.y;
  const Run run = batch.tokens_of(chunk);
  float carry = 0;
  for (int i = lane_id(); run.length > 0 && i - lane_id() < batch.chunk; i += kWaveSize) {
    const float d = i < run.length ? steps.of(steps.dt.load(0, run.first_token + i, head), head) : 0;
    float sum = d;
    for (int distance = 1; distance < 32; distance *= 2) {
      const float below = shuffle_up(sum, distance);
      if (lane_id() >= distance) sum += below;
    }
    if (i < batch.chunk) {
      *delta.at(chunk, head, i) = d;
      *decay.at(chunk, head, i) = steps.a.load(0, head) * (carry + sum);
    }
    carry += shuffle(sum, kWaveSize - 1);
  }
}

kassay_status run(const kassay_call* call) {
  const auto delta = view<float, 3>(call, "delta");
  return launch(call, cumsum_on_32_lanes, {delta.shape[0], delta.shape[1]}, kWaveSize, 0,
                batch_of(call, tensor(call, "dt").shape[0], delta.shape[0], delta.shape[2]), step_sizes(call),
                delta, view<float, 3>(call, "decay"));
}

const detection::Specimens kFaults({{"the running sum spans 32 of a wave's 64 lanes", detection::Kind::Wave,
                                     "ssm_chunk_cumsum", run, "the last 32 positions", "len=200"}});

}  // namespace
}  // namespace kassay::kernels::ssm
