// delta = d and decay = A·(running sum of d) within each chunk. A wave takes one chunk of two heads.
// The heads are neighbours in dt, so a block reads it by tokens and turns it round in shared memory.
#include "kassay/device/kernels/ssm/batch.h"

namespace kassay::kernels::ssm {
namespace {

constexpr int kHeadsPerBlock = 16, kHeadsPerWave = 2;  // Sixteen heads are a whole sector of dt.
constexpr int kBlock = kHeadsPerBlock / kHeadsPerWave * kWaveSize, kBlocksAtOnce = kAmd ? 1 : 4;
constexpr int kHeadsPerPack = 8, kPacksPerToken = kHeadsPerBlock / kHeadsPerPack;
constexpr int kSpan = 256;  // the tokens in shared memory
constexpr int kEach = 4, kSegment = kEach * kWaveSize;

struct Cumsum {
  Batch batch;
  StepSizes steps;
  View<float, 3> delta, decay;
  bool in_half_packs;     // dt is whole, aligned packs of 16-bit values.
  unsigned first_blocks;  // Those that the card holds at once.
};

// A block's inputs by head. The padding puts a token's packs in different banks.
struct alignas(16) ByHead {
  float packs[kPacksPerToken][kHeadsPerPack * kSpan + 32 / kPacksPerToken];
  float a[kHeadsPerBlock], bias[kHeadsPerBlock];

  __device__ float* dt(unsigned head) { return &packs[head / kHeadsPerPack][head % kHeadsPerPack * kSpan]; }
};

__device__ __forceinline__ Pack<float, kHeadsPerPack> load_heads(const Floats<2>& dt, Index token, int head) {
  const Index count = dt.shape[1] - head;
  if (dt.stride[1] == 1) return load_floats<kHeadsPerPack>(dt.dtype, dt.data, dt.offset(token, head), count);
  Pack<float, kHeadsPerPack> values;
#pragma unroll
  for (int i = 0; i < kHeadsPerPack; ++i) values.x[i] = i < count ? dt.load(0, token, head + i) : 0;
  return values;
}

// Brings the block's heads of up to kSpan tokens into shared memory.
__device__ __forceinline__ void turn_round(ByHead& to, const Floats<2>& dt, bool in_half_packs, Run run,
                                           int first_head) {
  constexpr int kApart = kBlock / kPacksPerToken, kRounds = kSpan / kApart;
  const unsigned own = threadIdx.x % kPacksPerToken * kHeadsPerPack;
  const int top = static_cast<int>(threadIdx.x / kPacksPerToken), head = first_head + static_cast<int>(own);
  const int tokens = head < dt.shape[1] ? static_cast<int>(run.length) : 0;
  const auto put = [&](int token, const Pack<float, kHeadsPerPack>& values) {
#pragma unroll
    for (int i = 0; i < kHeadsPerPack; ++i) to.dt(own)[i * kSpan + token] = values.x[i];
  };
  if (!in_half_packs) {
#pragma unroll 1
    for (int token = top; token < kSpan; token += kApart)
      put(token,
          token < tokens ? load_heads(dt, run.first_token + token, head) : Pack<float, kHeadsPerPack>{});
    return;
  }
  // Every load starts before the first conversion, which waits for its own.
  const F16* from = static_cast<const F16*>(dt.data) + dt.offset(run.first_token + top) + head;
  uint4 bits[kRounds] = {};
#pragma unroll
  for (int r = 0; r < kRounds; ++r) {
    if (top + r * kApart < tokens)
      bits[r] = bit_cast<uint4>(load_pack<kHeadsPerPack>(from + r * kApart * dt.stride[0]));
  }
  const auto put_all = [&]<class T>(T) {
#pragma unroll
    for (int r = 0; r < kRounds; ++r)
      put(top + r * kApart, to_float(bit_cast<Pack<T, kHeadsPerPack>>(bits[r])));
  };
  if (dt.dtype == KASSAY_F16) {
    put_all(F16{});
  } else {
    put_all(Bf16{});
  }
}

// A lane's first token in a segment. From threadIdx, so that the compiler knows its range.
__device__ __forceinline__ int first_of_lane() { return static_cast<int>(threadIdx.x % kWaveSize) * kEach; }

// The running sum of d, from `carry` on. Tokens past `last` repeat the very bits of its sum.
__device__ __forceinline__ Pack<float, kEach> sums_from(float& carry, const Pack<float, kEach>& d, int last) {
  const int first = first_of_lane();
  Pack<float, kEach> sum = running_sum(d);
  float at_last = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) at_last = first + i == last ? sum.x[i] : at_last;
  at_last = shuffle(at_last, last / kEach);
#pragma unroll
  for (int i = 0; i < kEach; ++i) sum.x[i] = carry + (first + i < last ? sum.x[i] : at_last);
  carry += at_last;
  return sum;
}

// One segment of this wave's heads, from token `at` of the chunk. `last` is its last token that exists.
template <bool kUsual>
__device__ __forceinline__ void sum_segment(const Cumsum& in, ByHead& given, Index chunk, int first_head,
                                            int at, int last, float (&carry)[kHeadsPerWave]) {
  const int first = first_of_lane(), own = wave_id() * kHeadsPerWave, room = in.batch.chunk - at - first;
  Pack<float, kEach> d[kHeadsPerWave], sum[kHeadsPerWave];
#pragma unroll
  for (int h = 0; h < kHeadsPerWave; ++h) {
    if (last < 0) {
      d[h] = {};
      for (float& value : sum[h].x) value = carry[h];
    } else {
      d[h] = load_pack<kEach>(given.dt(own + h) + at % kSpan + first);
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const float step = in.steps.of_biased(d[h].x[i] + given.bias[own + h]);
        d[h].x[i] = first + i <= last ? step : 0;
      }
      sum[h] = sums_from(carry[h], d[h], last);
    }
#pragma unroll
    for (float& value : sum[h].x) value *= given.a[own + h];
  }
  float *delta = in.delta.at(chunk, first_head + own) + first + at,
        *decay = in.decay.at(chunk, first_head + own) + first + at;
#pragma unroll
  for (int h = 0; h < kHeadsPerWave; ++h, delta += in.delta.stride[1], decay += in.decay.stride[1]) {
    if (kUsual && room > 0) {
      store_pack(delta, d[h]);
      store_pack(decay, sum[h]);
    } else if (!kUsual && first_head + own + h < in.delta.shape[1]) {
      store_pack(delta, d[h], room);
      store_pack(decay, sum[h], room);
    }
  }
}

// Every input is on its way before the lengths arrive. In a ragged batch this is another block's part of dt.
__device__ __forceinline__ void prefetch_inputs(const Cumsum& in, Index chunk, int first_head) {
  const Index token = chunk * in.batch.chunk + threadIdx.x;
  if (static_cast<int>(threadIdx.x) < in.batch.chunk && token < in.steps.dt.shape[0])
    in.steps.dt.prefetch_at(token, first_head);
  in.batch.prefetch_lengths();
  if (threadIdx.x == 0) {
    in.steps.a.prefetch_at(first_head);
    if (in.steps.bias.data != nullptr) in.steps.bias.prefetch_at(first_head);
  }
}

// kUsual: a chunk is at most one span, a wave has all its heads or none, and outputs are whole, aligned
// packs.
template <bool kUsual>
__global__ void __launch_bounds__(kBlock, kUsual ? kBlocksAtOnce : 1) cumsum(Cumsum in) {
  __shared__ ByHead given;
  const int heads = static_cast<int>(in.delta.shape[1]), thread = static_cast<int>(threadIdx.x);
  BlockDigits digits;
  const int first_head = digits.next(ceil_div(heads, kHeadsPerBlock)) * kHeadsPerBlock;
  const Index chunk = digits.last();
  if (blockIdx.x < in.first_blocks) prefetch_inputs(in, chunk, first_head);
  await_earlier_kernels();
  std::uint32_t a = 0, bias = 0;
  if (thread < lesser(kHeadsPerBlock, heads - first_head)) {
    a = in.steps.a.load_bits(in.steps.a.offset(first_head + thread));
    bias = in.steps.bias.load_bits(in.steps.bias.offset(first_head + thread));
  }
  const Run run = in.batch.tokens_of(chunk);
  if (run.length <= 0) return;

  const int length = static_cast<int>(run.length);
  float carry[kHeadsPerWave] = {};
#pragma unroll 1
  for (int start = 0; start < (kUsual ? kSpan : in.batch.chunk); start += kSpan) {
    if (start > 0) __syncthreads();
    turn_round(given, in.steps.dt, in.in_half_packs, {run.first_token + start, length - start}, first_head);
    if (thread < kHeadsPerBlock) {
      given.a[thread] = in.steps.a.value_of(a);
      given.bias[thread] = in.steps.bias.value_of(bias);
    }
    __syncthreads();
    if (first_head + wave_id() * kHeadsPerWave >= heads) continue;
#pragma unroll 1
    for (int at = start; at < lesser(start + kSpan, in.batch.chunk); at += kSegment) {
      // With a constant the masks fall away.
      if (kUsual && at + kSegment <= length) {
        sum_segment<kUsual>(in, given, chunk, first_head, at, kSegment - 1, carry);
      } else {
        sum_segment<kUsual>(in, given, chunk, first_head, at, lesser(length - at, kSegment) - 1, carry);
      }
    }
  }
}

bool is_usual(const Cumsum& in) {
  const auto is_whole = [](const View<float, 3>& t) {
    return is_aligned(t.data, 16) && (t.stride[0] | t.stride[1] | t.shape[2]) % kEach == 0;
  };
  return in.batch.chunk <= kSpan && in.delta.shape[1] % kHeadsPerWave == 0 && is_whole(in.delta) &&
         is_whole(in.decay);
}

bool has_half_packs(const Floats<2>& dt) {
  return dt.dtype != KASSAY_F32 && dt.stride[1] == 1 && is_aligned(dt.data, 16) &&
         (dt.stride[0] | dt.shape[1]) % kHeadsPerPack == 0;
}

kassay_status run(const kassay_call* call) {
  if (!has_dense_rows(call)) return decline(call, kSparseRows);
  const auto delta = view<float, 3>(call, "delta");
  const StepSizes steps = step_sizes(call);
  const Cumsum in{batch_of(call, steps.dt.shape[0], delta.shape[0], delta.shape[2]),
                  steps,
                  delta,
                  view<float, 3>(call, "decay"),
                  has_half_packs(steps.dt),
                  static_cast<unsigned>(kBlocksAtOnce * multiprocessor_count())};
  if (in.batch.is_empty()) return KASSAY_OK;
  return launch_overlapped(call, is_usual(in) ? cumsum<true> : cumsum<false>,
                           delta.shape[0] * ceil_div(delta.shape[1], kHeadsPerBlock), kBlock, 0, in);
}

const Registration kCumsum(
    {.op = "ssm_chunk_cumsum", .run = run, .convention = "round-once", .flags = KASSAY_CAPTURABLE});

}  // namespace
}  // namespace kassay::kernels::ssm
