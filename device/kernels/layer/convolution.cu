// y[t] = act(bias + Σ weight[j]·x[t - W + 1 + j]). A thread slides a window of a few channels along a tile of
// tokens. The final states are a second launch, so that they may overwrite the initial ones.
#include <utility>

#include "kassay/device/kernels/activation/functions.h"
#include "kassay/device/kernels/layer/tensors.h"

namespace kassay::kernels::layer {
namespace {

constexpr int kMostTaps = 4, kChannels = 4, kTile = 32, kConvolutionThreads = 128;

using Channels = Pack<float, kChannels>;

// Both states are indexed by sequence, channel and slot.
struct Convolution {
  Operand x, weight, bias, bounds, initial, y, kept;
  Index tokens, channels, batch, slots;
  int width;
  bool silu;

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

__global__ void __launch_bounds__(kConvolutionThreads) convolve(Convolution in) {
  const Index packs = ceil_div(in.channels, kChannels), thread = thread_in_grid();
  const Index first = thread / packs * kTile, channel = thread % packs * kChannels,
              count = in.channels - channel;
  const Index last = lesser(first + kTile, in.bounds.integer(in.batch));
  if (first >= last) return;

  // Both are indexed by the delay, so the newest comes first.
  Channels taps[kMostTaps] = {}, window[kMostTaps] = {}, bias{};
#pragma unroll
  for (int c = 0; c < kChannels; ++c) {
    if (c >= count) continue;
    if (in.bias.data != nullptr) bias.x[c] = in.bias.load(in.bias.offset(channel + c));
#pragma unroll
    for (int delay = 0; delay < kMostTaps; ++delay) {
      if (delay < in.width)
        taps[delay].x[c] = in.weight.load(in.weight.offset(channel + c, in.width - 1 - delay));
    }
  }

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
            window[delay].x[c] = in.input(sequence, start, token - start - delay, channel + c);
        }
      }
    }
    window[0] = next;
    if (token + 1 < last) next = in.x.load<kChannels>(in.x.offset(token + 1) + channel, count);

    Channels sum = bias;
#pragma unroll
    for (int delay = kMostTaps - 1; delay >= 0; --delay) {
      if (delay >= in.width) continue;  // A tap of zero would still let an older NaN in.
#pragma unroll
      for (int c = 0; c < kChannels; ++c) sum.x[c] = fmaf(taps[delay].x[c], window[delay].x[c], sum.x[c]);
      if (delay > 0) window[delay] = window[delay - 1];
    }
#pragma unroll
    for (float& value : sum.x) value = in.silu ? Silu()(value) : value;
    in.y.store(in.y.offset(token) + channel, sum, count);
  }
}

// From the oldest slot on, so that in place none is overwritten before it is read.
__global__ void __launch_bounds__(kConvolutionThreads) keep_states(Convolution in) {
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

  const auto over = [&](void (*kernel)(Convolution), Index threads) {
    if (threads == 0) return KASSAY_OK;
    return launch(call, kernel, ceil_div(threads, kConvolutionThreads), kConvolutionThreads, 0, in);
  };
  const kassay_status status = over(convolve, ceil_div(in.tokens, kTile) * ceil_div(in.channels, kChannels));
  return status != KASSAY_OK ? status : over(keep_states, in.batch * in.channels);
}

const Registration kConvolution({.op = "causal_conv1d",
                                 .run = run_convolution,
                                 .convention = "round-once",
                                 .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS});

}  // namespace
}  // namespace kassay::kernels::layer
