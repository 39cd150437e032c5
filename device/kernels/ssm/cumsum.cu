// delta = d and decay = A·(running sum of d) within each chunk. A wave takes one chunk of one head.
#include "kassay/device/kernels/ssm/batch.h"

namespace kassay::kernels::ssm {
namespace {

constexpr int kHeadsPerBlock = 4;
constexpr int kEach = 4;

__global__ void __launch_bounds__(kHeadsPerBlock* kWaveSize)
    cumsum(Batch batch, StepSizes steps, View<float, 3> delta, View<float, 3> decay) {
  BlockDigits digits;
  const Index head = digits.next(ceil_div(delta.shape[1], kHeadsPerBlock)) * kHeadsPerBlock + wave_id();
  const Index chunk = digits.last();
  const Run run = batch.tokens_of(chunk);
  if (head >= delta.shape[1] || run.length <= 0) return;

  const float a = steps.a.load(0, head);
  float carry = 0;
  for (int start = 0; start < batch.chunk; start += kEach * kWaveSize) {
    const int first = start + lane_id() * kEach;
    Pack<float, kEach> d;
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      d.x[i] = first + i < run.length ? steps.dt.load(0, run.first_token + first + i, head) : 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) d.x[i] = first + i < run.length ? steps.of(d.x[i], head) : 0;
    Pack<float, kEach> sum = running_sum(d);

    // The padding repeats the very bits of the last token's sum.
    const Index last = lesser(run.length, start + kEach * kWaveSize) - 1;
    float at_last = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) at_last = first + i == last ? sum.x[i] : at_last;
    at_last = wave_sum(at_last);
#pragma unroll
    for (int i = 0; i < kEach; ++i) sum.x[i] = a * (carry + (first + i < last ? sum.x[i] : at_last));
    carry += at_last;
    store_pack(delta.at(chunk, head) + first, d, batch.chunk - first);
    store_pack(decay.at(chunk, head) + first, sum, batch.chunk - first);
  }
}

kassay_status run(const kassay_call* call) {
  if (!has_dense_rows(call)) return decline(call, kSparseRows);
  const auto delta = view<float, 3>(call, "delta");
  const Batch batch = batch_of(call, tensor(call, "dt").shape[0], delta.shape[0], delta.shape[2]);
  if (batch.is_empty()) return KASSAY_OK;
  return launch(call, cumsum, delta.shape[0] * ceil_div(delta.shape[1], kHeadsPerBlock),
                kHeadsPerBlock * kWaveSize, 0, batch, step_sizes(call), delta, view<float, 3>(call, "decay"));
}

const Registration kCumsum(
    {.op = "ssm_chunk_cumsum", .run = run, .convention = "round-once", .flags = KASSAY_CAPTURABLE});

}  // namespace
}  // namespace kassay::kernels::ssm
