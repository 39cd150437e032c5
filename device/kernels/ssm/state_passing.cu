// entry_states[c] = s, then s = exp(decay[c, Q-1])·s + chunk_states[c]. A thread carries four elements
// through a sequence. Only the arithmetic is serial, so it loads several chunks before it uses the first.
#include "kassay/device/kernels/ssm/batch.h"

namespace kassay::kernels::ssm {
namespace {

constexpr int kBlock = 128;
constexpr int kEach = 4;
constexpr int kAhead = 8;

struct Arguments {
  Batch batch;
  View<const float, 4> added;
  View<const float, 3> decay;
  View<const std::int32_t, 1> slots;
  Floats<4> initial, entry, final;
  Index rows, columns;  // N and P, or 1 and N·P where states have no gaps
};

// kWhole: every pack of chunk_states is full and aligned.
template <bool kWhole>
__global__ void __launch_bounds__(kBlock) pass_states(Arguments in) {
  const Index packs = ceil_div(in.columns, kEach);
  BlockDigits digits;
  const Index pack = Index{digits.next(ceil_div(in.rows * packs, kBlock))} * kBlock + threadIdx.x;
  const Index head = digits.next(in.added.shape[1]), b = digits.last();
  if (pack >= in.rows * packs) return;
  const Index n = in.rows == 1 ? 0 : pack / packs, p = (pack - n * packs) * kEach;
  const Index count = kWhole ? kEach : in.columns - p;

  const Index first = in.batch.first_chunk(b);
  const auto chunks =
      static_cast<int>(ceil_div(static_cast<unsigned>(in.batch.sequence(b).length), in.batch.chunk));
  Pack<float, kEach> state{};
  if (in.initial.data != nullptr)
    state = load_floats<kEach>(in.initial.dtype, in.initial.data, in.initial.offset(b, head, n) + p, count);

  const float* added = in.added.at(first, head, n) + p;
  const float* decay = in.decay.at(first, head, in.batch.chunk - 1);
  Index entry = in.entry.offset(first, head, n) + p;
  for (int left = chunks; left > 0; left -= kAhead) {
    Pack<float, kEach> next[kAhead];
    float exponent[kAhead];
#pragma unroll
    for (int k = 0; k < kAhead; ++k) {
      if (k >= left) continue;
      next[k] = kWhole ? load_pack<kEach>(added) : load_pack<kEach>(added, count);
      exponent[k] = *decay;
      added += in.added.stride[0];
      decay += in.decay.stride[0];
    }
#pragma unroll
    for (int k = 0; k < kAhead; ++k) {
      if (k >= left) continue;
      store_floats(in.entry.dtype, in.entry.data, entry, state, count);
      entry += in.entry.stride[0];
      const float factor = fast_exp(exponent[k]);
#pragma unroll
      for (int i = 0; i < kEach; ++i) state.x[i] = fmaf(factor, state.x[i], next[k].x[i]);
    }
  }
  const Index slot = in.slots.data == nullptr ? b : *in.slots.at(b);
  store_floats(in.final.dtype, in.final.data, in.final.offset(slot, head, n) + p, state, count);
}

kassay_status run(const kassay_call* call) {
  if (!has_dense_rows(call)) return decline(call, kSparseRows);
  const auto added = view<const float, 4>(call, "chunk_states");
  const auto decay = view<const float, 3>(call, "decay");
  Arguments in{batch_of(call, 0, added.shape[0], decay.shape[2]),
               added,
               decay,
               view<const std::int32_t, 1>(call, "slot_mapping"),
               floats<4>(call, "initial_state"),
               floats<4>(call, "entry_states"),
               floats<4>(call, "final_state"),
               added.shape[2],
               added.shape[3]};
  const auto is_dense = [](const auto& t) { return t.stride[2] == t.shape[3]; };
  if (is_dense(added) && is_dense(in.initial) && is_dense(in.entry) && is_dense(in.final)) {
    in.columns *= std::exchange(in.rows, 1);
  }
  const Index row_stride = in.rows == 1 ? 0 : added.stride[2];
  const bool whole = is_aligned(added.data, 16) &&
                     (in.columns | added.stride[0] | added.stride[1] | row_stride) % kEach == 0;
  const Index blocks = in.batch.last_token_ids.shape[0] * added.shape[1] *
                       ceil_div(in.rows * ceil_div(in.columns, kEach), kBlock);
  if (blocks == 0) return KASSAY_OK;
  return launch(call, whole ? pass_states<true> : pass_states<false>, blocks, kBlock, 0, in);
}

const Registration kStatePassing(
    {.op = "ssm_state_passing", .run = run, .convention = "round-once", .flags = KASSAY_CAPTURABLE});

}  // namespace
}  // namespace kassay::kernels::ssm
