// One token: S' = exp(A·d)·S + d·B·xᵀ and y = (Cᵀ·S' + D·x)·silu(z). The state passes through registers once,
// in packs along whichever of N and P is contiguous.
#include "kassay/device/kernels/ssm/batch.h"

namespace kassay::kernels::ssm {
namespace {

constexpr int kPack = 8;
constexpr int kAcross = 8, kDown = 16;  // threads along the contiguous axis and along the other

template <class T>
struct Update {
  View<const T, 3> x, b, c;
  View<const std::int32_t, 1> slots;
  StepSizes steps;
  Floats<4> before, after;
  Readout<T> readout;
};

// The columns of a head that one block takes.
constexpr int block_columns(bool along_n) { return along_n ? kDown : kAcross * kPack; }

// A pack of neighbours, or one element in every place.
template <bool kRun, class T>
__device__ __forceinline__ Pack<float, kPack> load_operand(const T* from, Index count) {
  if constexpr (kRun) {
    return to_float(load_pack<kPack>(from, count));
  } else {
    const float value = count > 0 ? to_float(*from) : 0;
    Pack<float, kPack> copies;
#pragma unroll
    for (float& copy : copies.x) copy = value;
    return copies;
  }
}

template <class T, bool kAlongN, int kColumns = block_columns(kAlongN)>
__global__ void __launch_bounds__(kAcross* kDown) update(Update<T> in) {
  constexpr int kStep = kAlongN ? kAcross * kPack : kDown;  // rows of the state that the block takes at once
  constexpr int kAhead = kAlongN ? 2 : 4;
  __shared__ __align__(16) float partial[kDown][kAcross * kPack];
  const int thread = static_cast<int>(threadIdx.x), across = thread % kAcross * kPack,
            down = thread / kAcross;
  const int rows = static_cast<int>(in.b.shape[2]), columns = static_cast<int>(in.x.shape[2]);
  BlockDigits digits;
  const int first = digits.next(ceil_div(columns, kColumns)) * kColumns,
            p = first + (kAlongN ? down : across);
  const int head = digits.next(in.x.shape[1]), group = head / static_cast<int>(in.x.shape[1] / in.b.shape[1]);
  const Index sequence = digits.last(), slot = in.slots.data == nullptr ? sequence : *in.slots.at(sequence);
  const bool stores_y = thread < kColumns && first + thread < columns;
  if (slot < 0) {
    if (stores_y) in.readout.y.at(sequence, head)[first + thread] = from_float<T>(0.0F);
    return;
  }

  const float d = in.steps.of(in.steps.dt.load(0, sequence, head), head);
  const float factor = fast_exp(in.steps.a.load(0, head) * d);
  const Pack<float, kPack> x = load_operand<!kAlongN>(in.x.at(sequence, head) + p, columns - p);
  const auto count_at = [&](int n) {
    return n >= rows || p >= columns ? 0 : kAlongN ? rows - n : columns - p;
  };
  Pack<float, kPack> sum{};
  for (int start = kAlongN ? across : down; start < rows && p < columns; start += kAhead * kStep) {
    // All loads come before the stores, which the compiler must assume to overlap them.
    Pack<float, kPack> state[kAhead];
#pragma unroll
    for (int k = 0; k < kAhead; ++k) {
      const int n = start + k * kStep;
      state[k] = load_floats<kPack>(in.before.dtype, in.before.data, in.before.offset(slot, head, n, p),
                                    count_at(n));
    }
#pragma unroll
    for (int k = 0; k < kAhead; ++k) {
      const int n = start + k * kStep, count = count_at(n);
      if (count == 0) continue;
      const Pack<float, kPack> b = load_operand<kAlongN>(in.b.at(sequence, group) + n, count);
      const Pack<float, kPack> c = load_operand<kAlongN>(in.c.at(sequence, group) + n, count);
#pragma unroll
      for (int e = 0; e < kPack; ++e) {
        state[k].x[e] = fmaf(factor, state[k].x[e], b.x[e] * (d * x.x[e]));
        sum.x[e] = fmaf(c.x[e], state[k].x[e], sum.x[e]);
      }
      store_floats(in.after.dtype, in.after.data, in.after.offset(slot, head, n, p), state[k], count);
    }
  }

  store_pack(&partial[down][across], sum);
  __syncthreads();
  if (!stores_y) return;
  float total = 0;
  // Each thread starts at another bank.
  for (int i = 0; i < kStep; ++i)
    total += kAlongN ? partial[thread][(i + thread) % kStep] : partial[i][thread];
  in.readout.template store<1>(sequence, head, first + thread, 1, {{total}},
                               {{in.x.at(sequence, head)[first + thread]}});
}

kassay_status run(const kassay_call* call) {
  if (!has_dense_rows(call)) return decline(call, kSparseRows);
  return dispatch<F16, Bf16>(call, tensor(call, "x").dtype, [&]<class T>(T) {
    const Update<T> in{view<const T, 3>(call, "x"),
                       view<const T, 3>(call, "B"),
                       view<const T, 3>(call, "C"),
                       view<const std::int32_t, 1>(call, "slot_mapping"),
                       step_sizes(call),
                       states(call, "state"),
                       states(call, "state_out"),
                       readout<T>(call)};
    const bool along_n = parameter_is(call, "state_layout", "pn");
    const Index blocks = in.x.shape[0] * in.x.shape[1] * ceil_div(in.x.shape[2], block_columns(along_n));
    if (blocks == 0) return KASSAY_OK;
    return launch(call, along_n ? update<T, true> : update<T, false>, blocks, kAcross * kDown, 0, in);
  });
}

const Registration kUpdate({.op = "ssm_state_update",
                            .run = run,
                            .convention = "round-once",
                            .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS});

}  // namespace
}  // namespace kassay::kernels::ssm
