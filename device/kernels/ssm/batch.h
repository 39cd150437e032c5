// Where a sequence lies among the tokens and the chunks, and arguments that the Mamba-2 kernels share.
#pragma once

#include <utility>

#include "kassay/device/kernels/activation/functions.h"
#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels::ssm {

using Index = std::int64_t;

// Tokens of a sequence or of one of its chunks.
struct Run {
  Index first_token, length;
};

struct Batch {
  View<const std::int32_t, 1> last_token_ids;
  bool packed;
  int chunk;
  Index tokens_each, chunks_each;  // in a padded batch
  Index chunks;

  [[nodiscard]] bool is_empty() const { return chunks == 0 || last_token_ids.shape[0] == 0; }

  [[nodiscard]] __device__ Run sequence(Index b) const {
    if (!packed) return {b * tokens_each, *last_token_ids.at(b)};
    const Index first = b == 0 ? 0 : *last_token_ids.at(b - 1);
    return {first, *last_token_ids.at(b) - first};
  }

  [[nodiscard]] __device__ Index first_chunk(Index b) const {
    if (!packed) return b * chunks_each;
    return b == 0 ? 0 : ceil_div(static_cast<unsigned>(*last_token_ids.at(b - 1)), chunk) + b - 1;
  }

  // A prefetch is safe before await_earlier_kernels, because it takes no value.
  __device__ void prefetch_lengths() const {
    if (const Index b = Index{8} * threadIdx.x; b < last_token_ids.shape[0]) prefetch(last_token_ids.at(b));
  }

  // For a whole wave, whose lanes each try one sequence at a time.
  [[nodiscard]] __device__ int packed_owner(Index c) const {
    const auto count = static_cast<unsigned>(last_token_ids.shape[0]);
    unsigned owner = 0;
    for (unsigned span = count; span > 1;) {
      span = ceil_div(span, kWaveSize);
      const unsigned b = owner + lane_id() * span;
      // first_chunk(b) <= c, with no division.
      const bool has_begun = b > 0 && b < count && *last_token_ids.at(b - 1) <= (c + 1 - b) * chunk;
      owner = largest_in_wave(static_cast<int>(has_begun ? b : owner));
    }
    return static_cast<int>(owner);
  }

  // For a whole wave. Of length 0 or less for a chunk that no sequence owns.
  [[nodiscard]] __device__ Run tokens_of(Index c) const {
    const unsigned b =
        packed ? packed_owner(c) : static_cast<unsigned>(c) / static_cast<unsigned>(chunks_each);
    const Run whole = sequence(b);
    const Index before = (c - first_chunk(b)) * chunk;
    return {whole.first_token + before, lesser(whole.length - before, chunk)};
  }
};

inline Batch batch_of(const kassay_call* call, Index tokens, Index chunks, Index chunk) {
  const auto ids = view<const std::int32_t, 1>(call, "last_token_ids");
  const Index count = greater(ids.shape[0], 1);
  return {ids,   parameter(call, "packed") != 0, static_cast<int>(chunk), tokens / count, chunks / count,
          chunks};
}

// A tensor of f32, f16 or bf16, as the call has it.
template <int kRank>
struct Floats : View<void, kRank> {
  kassay_dtype dtype;

  // `absent` for an optional tensor that the call lacks.
  template <class... Indices>
  __device__ float load(float absent, [[maybe_unused]] Indices... indices) const {
    return this->data == nullptr ? absent : load_float(dtype, this->data, this->offset(indices...));
  }

  // As load(0, ...) in two steps, because converting would wait for the load.
  [[nodiscard]] __device__ __forceinline__ std::uint32_t load_bits(Index offset) const {
    if (this->data == nullptr) return 0;
    return dtype == KASSAY_F32 ? static_cast<const std::uint32_t*>(this->data)[offset]
                               : static_cast<const std::uint16_t*>(this->data)[offset];
  }
  // Selects, not branches, so that a lane's values overlap.
  [[nodiscard]] __device__ __forceinline__ float value_of(std::uint32_t bits) const {
    const float half = to_float(F16{static_cast<std::uint16_t>(bits)});
    return dtype == KASSAY_F16 ? half : bit_cast<float>(bits << (dtype == KASSAY_F32 ? 0 : 16));
  }

  template <class... Indices>
  __device__ void prefetch_at(Indices... indices) const {
    prefetch(static_cast<const char*>(this->data) + this->offset(indices...) * (dtype == KASSAY_F32 ? 4 : 2));
  }
};

template <int kRank>
Floats<kRank> floats(const kassay_call* call, const char* name) {
  const kassay_tensor* found = kassay_find_tensor(call, name);
  return {view<void, kRank>(call, name), found == nullptr ? KASSAY_F32 : found->dtype};
}

// States as [.., H, N, P], whichever way round they are stored.
inline Floats<4> states(const kassay_call* call, const char* name) {
  Floats<4> result = floats<4>(call, name);
  if (parameter_is(call, "state_layout", "pn")) {
    std::swap(result.shape[2], result.shape[3]);
    std::swap(result.stride[2], result.stride[3]);
  }
  return result;
}

// Tensors with three axes or more are moved in runs along the last.
inline bool has_dense_rows(const kassay_call* call) {
  for (int i = 0; i < call->input_count + call->output_count; ++i) {
    if (call->tensors[i].ndim > 2 && !has_unit_inner_stride(call->tensors[i])) return false;
  }
  return true;
}
inline constexpr const char* kSparseRows = "the inner stride is not 1";

// Deals out a block's number as digits, the fastest first. Only the x axis of a grid goes past 65,535.
class BlockDigits {
 public:
  __device__ int next(Index radix) {
    const unsigned digit = rest_ % static_cast<unsigned>(radix);
    rest_ /= static_cast<unsigned>(radix);
    return static_cast<int>(digit);
  }
  [[nodiscard]] __device__ Index last() const { return rest_; }

 private:
  unsigned rest_ = blockIdx.x;
};

__device__ __forceinline__ float fast_exp(float x) { return fast_exp2(x * kLog2E); }

// max(v, 0) + log(1 + e) with e = exp(-|v|). The logarithm is 2·atanh(s) with s = e / (2 + e), which is at
// most 1/3, so the series is cut below 2^-25. It has no branch, and a third of log1pf(expf(v))'s
// instructions.
__device__ __forceinline__ float fast_softplus(float v) {
  const float e = fast_exp(-fabsf(v)), twice = e * fast_rcp(fmaf(0.5F, e, 1)), square = 0.25F * twice * twice;
  float series = 0;
#pragma unroll
  for (int power = 13; power > 1; power -= 2) series = square * (series + 1.0F / static_cast<float>(power));
  return fmaxf(v, 0) + fmaf(twice, series, twice);
}

// d = clamp(softplus(dt + dt_bias), dt_min, dt_max)
struct StepSizes {
  Floats<2> dt;
  Floats<1> a, bias;
  bool softplus;
  float min, max;

  [[nodiscard]] __device__ float of(float raw, Index head) const {
    return of_biased(raw + bias.load(0, head));
  }
  [[nodiscard]] __device__ float of_biased(float d) const {
    const float soft = fast_softplus(d);
    return fminf(fmaxf(softplus ? soft : d, min), max);
  }
};

inline StepSizes step_sizes(const kassay_call* call) {
  return {floats<2>(call, "dt"),
          floats<1>(call, "A"),
          floats<1>(call, "dt_bias"),
          parameter(call, "softplus") != 0,
          static_cast<float>(parameter(call, "dt_min")),
          static_cast<float>(parameter(call, "dt_max"))};
}

// The running sum over a wave whose lanes each hold kCount neighbouring values.
template <int kCount>
__device__ __forceinline__ Pack<float, kCount> running_sum(Pack<float, kCount> values) {
#pragma unroll
  for (int i = 1; i < kCount; ++i) values.x[i] += values.x[i - 1];
  float total = values.x[kCount - 1];
#pragma unroll
  for (int distance = 1; distance < kWaveSize; distance *= 2) {
    const float below = shuffle_up(total, distance);
    if (lane_id() >= distance) total += below;
  }
  const float before = shuffle_up(total, 1);
#pragma unroll
  for (int i = 0; i < kCount; ++i) values.x[i] += lane_id() > 0 ? before : 0;
  return values;
}

// y = (sum + D·x)·silu(z)
template <class T>
struct Readout {
  Floats<1> skip;
  View<const T, 3> z;
  View<T, 3> y;

  // `count` says how many columns from p on exist.
  template <int N>
  __device__ void store(Index token, Index head, int p, Index count, Pack<float, N> sum,
                        const Pack<T, N>& x) const {
    const float weight = skip.load(0, head);
#pragma unroll
    for (int i = 0; i < N; ++i) sum.x[i] = fmaf(weight, to_float(x.x[i]), sum.x[i]);
    if (z.data != nullptr) {
      const Pack<float, N> gate = to_float(load_pack<N>(z.at(token, head) + p, count));
#pragma unroll
      for (int i = 0; i < N; ++i) sum.x[i] *= Silu{}(gate.x[i]);
    }
    store_pack(y.at(token, head) + p, from_float<T>(sum), count);
  }
};

template <class T>
Readout<T> readout(const kassay_call* call) {
  return {floats<1>(call, "D"), view<const T, 3>(call, "z"), view<T, 3>(call, "y")};
}

}  // namespace kassay::kernels::ssm
