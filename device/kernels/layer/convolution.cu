// y[t] = act(bias + Σ weight[j]·x[t - W + 1 + j]). A thread slides a window of a few channels along a tile of
// tokens. The final states are a second launch, so that they may overwrite the initial ones.
#include <utility>

#include "kassay/device/kernels/activation/functions.h"
#include "kassay/device/kernels/activation/operands.h"
#include "kassay/device/kernels/layer/tensors.h"

namespace kassay::kernels::layer {
namespace {

constexpr int kMostTaps = 4, kChannels = 4, kTile = 16, kConvolutionThreads = 128;

using Channels = Pack<float, kChannels>;

// Both states are indexed by sequence, channel and slot.
struct Convolution {
  Operand x, weight, bias, bounds, initial, y, kept;
  Index tokens, channels, batch, slots;
  Index tokens_ahead;  // for the prefetch
  int width;
  bool silu;
  bool aligned;     // x and y have 16 bits, and move in whole packs.
  bool dense_taps;  // A thread's taps are one aligned pack, and so are its biases.

  // The input `offset` tokens after the start of a sequence, or before it.
  __device__ float input(Index sequence, Index start, Index offset, Index channel) const {
    if (offset >= 0) return x.load(x.offset(start + offset) + channel);
    return initial.data == nullptr ? 0 : initial.load(initial.offset(sequence, channel, slots + offset));
  }

  // The last one that starts at the token or before it, which is therefore not empty.
  __device__ Index sequence_of(Index token) const {
    Index low = 0;
    for (Index high = batch; high - low > 1;) {
      const Index middle = (low + high) / 2;
      (bounds.integer(middle) <= token ? low : high) = middle;
    }
    return low;
  }
};

// A thread's channels. Taps and inputs are indexed by their delay, so the newest comes first.
struct Window {
  Channels taps[kMostTaps] = {}, inputs[kMostTaps] = {}, bias{};

  __device__ __forceinline__ Window(const Convolution& in, Index channel) {
    if (in.dense_taps) {
      const auto weights = in.weight.load<kChannels * kMostTaps>(channel * kMostTaps, Whole{});
      if (in.bias.data != nullptr) bias = in.bias.load<kChannels>(channel, Whole{});
#pragma unroll
      for (int i = 0; i < kChannels * kMostTaps; ++i)
        taps[kMostTaps - 1 - i % kMostTaps].x[i / kMostTaps] = weights.x[i];
      return;
    }
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const Index own = lesser(channel + c, in.channels - 1);
      if (in.bias.data != nullptr) bias.x[c] = in.bias.load(in.bias.offset(own));
      const auto weights = in.weight.load<kMostTaps>(in.weight.offset(own), in.width);
      // With constant indices, so that all stays in registers.
#pragma unroll
      for (int delay = 0; delay < kMostTaps; ++delay) {
#pragma unroll
        for (int j = 0; j + delay < kMostTaps; ++j)
          taps[delay].x[c] = j + delay + 1 == in.width ? weights.x[j] : taps[delay].x[c];
      }
    }
  }

  // Takes the next token, and gives its output.
  __device__ __forceinline__ Channels slide(const Channels& token, int width, bool silu) {
    inputs[0] = token;
    Channels sum = bias;
#pragma unroll
    for (int delay = kMostTaps - 1; delay >= 0; --delay) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        // A tap of zero would still let an older NaN in.
        if (delay < width) sum.x[c] = fmaf(taps[delay].x[c], inputs[delay].x[c], sum.x[c]);
      }
      if (delay > 0) inputs[delay] = inputs[delay - 1];
    }
#pragma unroll
    for (float& value : sum.x) value = silu ? Silu()(value) : value;
    return sum;
  }
};

// For a whole, aligned tile that lies in one sequence with the tokens before it. All its loads fly at once,
// while the taps arrive.
__device__ __forceinline__ void convolve_within_sequence(const Convolution& in, Index first, Index channel) {
  constexpr int kBefore = kMostTaps - 1;
  const F16* from = static_cast<const F16*>(in.x.data) + in.x.offset(first - kBefore) + channel;
  Pack<std::uint32_t, kChannels / 2> bits[kBefore + kTile];
#pragma unroll
  for (auto& token : bits) {
    token = load_pack<kChannels / 2>(reinterpret_cast<const std::uint32_t*>(from));
    from += in.x.stride[0];
  }
  Window window(in, channel);
  const auto slide_as = [&]<class T>(T) {
    const auto token = [&](int i) { return to_float(bit_cast<Pack<T, kChannels>>(bits[kBefore + i])); };
    T* to = static_cast<T*>(in.y.data) + in.y.offset(first) + channel;
#pragma unroll
    for (int delay = 1; delay <= kBefore; ++delay) window.inputs[delay] = token(-delay);
#pragma unroll
    for (int i = 0; i < kTile; ++i) {
      store_pack(to, from_float<T>(window.slide(token(i), in.width, in.silu)));
      to += in.y.stride[0];
    }
  };
  in.x.dtype == KASSAY_F16 ? slide_as(F16{}) : slide_as(Bf16{});
}

__device__ __forceinline__ void convolve_any_tile(const Convolution& in, Index first, Index channel) {
  Window window(in, channel);
  const Index last = lesser(first + kTile, in.bounds.integer(in.batch)), count = in.channels - channel;
  Channels next = in.x.load<kChannels>(in.x.offset(first) + channel, count);
  for (Index token = first, end = first; token < last; ++token) {
    if (token == end) {
      const Index sequence = in.sequence_of(token), start = in.bounds.integer(sequence);
      end = in.bounds.integer(sequence + 1);
#pragma unroll
      for (int delay = 1; delay < kMostTaps; ++delay) {
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          if (delay < in.width && c < count)
            window.inputs[delay].x[c] = in.input(sequence, start, token - start - delay, channel + c);
        }
      }
    }
    const Channels sum = window.slide(next, in.width, in.silu);
    if (token + 1 < last) next = in.x.load<kChannels>(in.x.offset(token + 1) + channel, count);
    in.y.store(in.y.offset(token) + channel, sum, count);
  }
}

// A block is loading for too little of its life to keep memory busy. The neighbours that share 64 bytes of a
// token ask for different tokens.
__device__ __forceinline__ void prefetch_later_tile(const Convolution& in, Index first, Index channel) {
  constexpr int kSharing = 64 / sizeof(Pack<F16, kChannels>);
  if (!in.aligned || first + in.tokens_ahead + kTile > in.tokens) return;
  const F16* from = static_cast<const F16*>(in.x.data) +
                    in.x.offset(first + in.tokens_ahead + threadIdx.x % kSharing) + channel;
#pragma unroll
  for (int i = 0; i < kTile; i += kSharing) prefetch(from + in.x.offset(i));
}

__global__ void __launch_bounds__(kConvolutionThreads) convolve(Convolution in) {
  await_earlier_kernels();
  const Index first = row_in_grid() * kTile, channel = thread_in_grid() * kChannels;
  if (first >= in.tokens || channel >= in.channels) return;
  prefetch_later_tile(in, first, channel);
  const Index sequence = in.sequence_of(first);
  if (!in.aligned || first - (kMostTaps - 1) < in.bounds.integer(sequence) ||
      first + kTile > in.bounds.integer(sequence + 1)) {
    convolve_any_tile(in, first, channel);
  } else {
    convolve_within_sequence(in, first, channel);
  }
}

// From the oldest slot on, so that in place none is overwritten before it is read.
__global__ void __launch_bounds__(kConvolutionThreads) keep_states(Convolution in) {
  await_earlier_kernels();
  const Index sequence = thread_in_grid() / in.channels, channel = thread_in_grid() % in.channels;
  if (sequence >= in.batch) return;
  const Index start = in.bounds.integer(sequence), length = in.bounds.integer(sequence + 1) - start;
  for (Index slot = 0; slot < in.slots; ++slot) {
    in.kept.store(in.kept.offset(sequence, channel, slot),
                  in.input(sequence, start, length - in.slots + slot, channel));
  }
}

kassay_status run_convolution(const kassay_call* call) {
  const kassay_tensor &x = tensor(call, "x"), &state = tensor(call, "final_state");
  if (tensor(call, "weight").shape[1] > kMostTaps) return decline(call, "the kernel takes at most 4 taps");
  Convolution in{operand(call, "x"),          operand(call, "weight"),        operand(call, "bias"),
                 operand(call, "cu_seqlens"), operand(call, "initial_state"), operand(call, "y"),
                 operand(call, "final_state")};
  in.tokens = x.shape[0];
  in.channels = x.shape[1];
  in.batch = state.shape[0];
  in.width = static_cast<int>(tensor(call, "weight").shape[1]);
  in.silu = parameter_is(call, "activation", "silu");
  const bool transposed = state.shape[1] != in.channels;
  in.slots = state.shape[transposed ? 1 : 2];
  for (Operand* each : {&in.initial, &in.kept}) {
    if (transposed) std::swap(each->stride[1], each->stride[2]);
  }

  in.aligned = x.dtype != KASSAY_F32 && has_aligned_runs(call, "x", kChannels) &&
               has_aligned_runs(call, "y", kChannels);
  in.dense_taps = in.aligned && in.width == kMostTaps && in.weight.stride[0] == kMostTaps &&
                  has_aligned_runs(call, "weight", kMostTaps) && has_aligned_runs(call, "bias", kChannels);

  if (in.batch * in.channels == 0) return KASSAY_OK;
  if (in.tokens > 0) {
    constexpr Index kThreadsAhead = 256;  // on each multiprocessor
    in.tokens_ahead = multiprocessor_count() * kThreadsAhead * kChannels / in.channels * kTile;
    const kassay_status status =
        launch_over_rows(call, convolve, kConvolutionThreads, ceil_div(in.tokens, kTile),
                         ceil_div(in.channels, kChannels), in);
    if (status != KASSAY_OK) return status;
  }
  return launch_overlapped(call, keep_states, ceil_div(in.batch * in.channels, kConvolutionThreads),
                           kConvolutionThreads, 0, in);
}

const Registration kConvolution({.op = "causal_conv1d",
                                 .run = run_convolution,
                                 .convention = "round-once",
                                 .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS});

}  // namespace
}  // namespace kassay::kernels::layer
