// delta = d and decay = A·(running sum of d) within each chunk. A wave takes one chunk of two heads.
// The heads are neighbours in dt, so a block reads it by tokens and turns it round in shared memory.
#include "kassay/device/kernels/ssm/batch.h"

namespace kassay::kernels::ssm {
namespace {

constexpr int kHeadsPerBlock = 8, kHeadsPerWave = 2;
constexpr int kEach = 4;
constexpr int kBlock = kHeadsPerBlock / kHeadsPerWave * kWaveSize;
static_assert(kBlock == kEach * kWaveSize, "a block loads as many tokens as a wave sums");

// One token of the block's heads.
__device__ __forceinline__ Pack<float, kHeadsPerBlock> load_heads(const Floats<2>& dt, Index token,
                                                                  int head) {
  const Index count = dt.shape[1] - head;
  if (dt.stride[1] == 1) return load_floats<kHeadsPerBlock>(dt.dtype, dt.data, dt.offset(token, head), count);
  Pack<float, kHeadsPerBlock> values;
#pragma unroll
  for (int i = 0; i < kHeadsPerBlock; ++i) values.x[i] = i < count ? dt.load(0, token, head + i) : 0;
  return values;
}

// The running sum of d, from `carry` on. Tokens past `last` repeat the very bits of its sum.
__device__ __forceinline__ Pack<float, kEach> sums_from(float& carry, const Pack<float, kEach>& d, int last) {
  const int first = lane_id() * kEach;
  Pack<float, kEach> sum = running_sum(d);
  float at_last = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) at_last = first + i == last ? sum.x[i] : at_last;
  at_last = shuffle(at_last, greater(last, 0) / kEach);
#pragma unroll
  for (int i = 0; i < kEach; ++i) sum.x[i] = carry + (first + i < last ? sum.x[i] : at_last);
  carry += at_last;
  return sum;
}

__global__ void __launch_bounds__(kBlock, kAmd ? 1 : 8)
    cumsum(Batch batch, StepSizes steps, View<float, 3> delta, View<float, 3> decay) {
  __shared__ __align__(16) float by_head[kHeadsPerBlock][kBlock];
  const int heads = static_cast<int>(delta.shape[1]), thread = static_cast<int>(threadIdx.x);
  BlockDigits digits;
  const int first_head = digits.next(ceil_div(heads, kHeadsPerBlock)) * kHeadsPerBlock;
  const Index chunk = digits.last();
  const Run run = batch.tokens_of(chunk);
  if (run.length <= 0) return;
  const int length = static_cast<int>(run.length), own = wave_id() * kHeadsPerWave, first = lane_id() * kEach;
  // dt is on its way while A and the bias load.
#pragma unroll 1
  for (int token = thread; token < length; token += kBlock)
    steps.dt.prefetch_at(run.first_token + token, first_head);

  float a[kHeadsPerWave], bias[kHeadsPerWave], carry[kHeadsPerWave] = {};
#pragma unroll
  for (int h = 0; h < kHeadsPerWave; ++h) {
    a[h] = steps.a.load(0, lesser(first_head + own + h, heads - 1));
    bias[h] = steps.bias.load(0, lesser(first_head + own + h, heads - 1));
  }
#pragma unroll 1
  for (int start = 0; start < batch.chunk; start += kBlock) {
    Pack<float, kHeadsPerBlock> raw{};
    if (start + thread < length) raw = load_heads(steps.dt, run.first_token + start + thread, first_head);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kHeadsPerBlock; ++i) by_head[i][thread] = raw.x[i];
    __syncthreads();

    const int last = lesser(length - start, kBlock) - 1;
    Pack<float, kEach> d[kHeadsPerWave], sum[kHeadsPerWave];
#pragma unroll
    for (int h = 0; h < kHeadsPerWave; ++h) {
      d[h] = load_pack<kEach>(&by_head[own + h][first]);
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const float step = steps.of_biased(d[h].x[i] + bias[h]);
        d[h].x[i] = first + i <= last ? step : 0;
      }
      sum[h] = sums_from(carry[h], d[h], last);
#pragma unroll
      for (float& value : sum[h].x) value *= a[h];
    }
#pragma unroll
    for (int h = 0; h < kHeadsPerWave; ++h) {
      const int head = first_head + own + h, at = start + first;
      if (head >= heads) continue;
      store_pack(delta.at(chunk, head) + at, d[h], batch.chunk - at);
      store_pack(decay.at(chunk, head) + at, sum[h], batch.chunk - at);
    }
  }
}

kassay_status run(const kassay_call* call) {
  if (!has_dense_rows(call)) return decline(call, kSparseRows);
  const auto delta = view<float, 3>(call, "delta");
  const Batch batch = batch_of(call, tensor(call, "dt").shape[0], delta.shape[0], delta.shape[2]);
  if (batch.is_empty()) return KASSAY_OK;
  return launch(call, cumsum, delta.shape[0] * ceil_div(delta.shape[1], kHeadsPerBlock), kBlock, 0, batch,
                step_sizes(call), delta, view<float, 3>(call, "decay"));
}

const Registration kCumsum(
    {.op = "ssm_chunk_cumsum", .run = run, .convention = "round-once", .flags = KASSAY_CAPTURABLE});

}  // namespace
}  // namespace kassay::kernels::ssm
