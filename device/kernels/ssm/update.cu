// One token: S' = exp(A·d)·S + d·B·xᵀ and y = (Cᵀ·S' + D·x)·silu(z). The state passes through registers once,
// in packs along whichever of N and P is contiguous.
#include "kassay/device/kernels/ssm/batch.h"

namespace kassay::kernels::ssm {
namespace {

constexpr int kBlock = 128;

template <class T>
struct Update {
  View<const T, 3> x, b, c;
  View<const std::int32_t, 1> slots;
  StepSizes steps;
  Floats<4> before, after;
  Readout<T> readout;
  int group_heads;
};

// A thread's part of the state: a pack from each of eight neighbouring lines. With no State it is one element
// of any dtype, for tensors that do not come in whole, aligned packs.
template <class State, bool kAlongN>
struct Patch {
  static constexpr bool kPacked = !std::is_void_v<State>;
  using Stored = std::conditional_t<kPacked, State, float>;
  static constexpr int kPack = kPacked ? kPackSize<Stored> : 1, kLines = kPacked ? 8 : 1;
  static constexpr int kRows = kAlongN ? kPack : kLines, kColumns = kAlongN ? kLines : kPack;
  static constexpr int kLineAxis = kAlongN ? 3 : 2;
  // A block's threads along N and along P.
  static constexpr int kDown = kPacked ? 128 / kRows : kAlongN ? 32 : 4, kAcross = kBlock / kDown;
  static constexpr int kBlockColumns = kAcross * kColumns;
  using Line = Pack<Stored, kPack>;

  __device__ __forceinline__ static Line load(const Floats<4>& from, Index at) {
    if constexpr (kPacked) {
      return load_pack<kPack>(static_cast<const State*>(from.data) + at);
    } else {
      return {{load_float(from.dtype, from.data, at)}};
    }
  }

  __device__ __forceinline__ static void store(const Floats<4>& to, Index at,
                                               const Pack<float, kPack>& line) {
    if constexpr (kPacked) {
      store_pack(static_cast<State*>(to.data) + at, from_float<State>(line));
    } else {
      store_float(to.dtype, to.data, at, line.x[0]);
    }
  }
};

// Updates the patch at (n, p), and adds its part of Cᵀ·S' to `sum`.
template <class T, class State, bool kAlongN, class P = Patch<State, kAlongN>>
__device__ __forceinline__ void update_patch(const Update<T>& in, Index sequence, Index slot, int head, int n,
                                             int p, Pack<float, P::kColumns>& sum) {
  // Every load starts before the first conversion, which waits for its own.
  typename P::Line lines[P::kLines];
  Index at = in.before.offset(slot, head, n, p);
#pragma unroll
  for (int k = 0; k < P::kLines; ++k, at += in.before.stride[P::kLineAxis]) lines[k] = P::load(in.before, at);
  const int group = head / in.group_heads;
  const auto stored_x = load_pack<P::kColumns>(in.x.at(sequence, head) + p);
  const auto stored_b = load_pack<P::kRows>(in.b.at(sequence, group) + n);
  const auto stored_c = load_pack<P::kRows>(in.c.at(sequence, group) + n);
  const float d = in.steps.of(in.steps.dt.load(0, sequence, head), head);
  const float factor = fast_exp(in.steps.a.load(0, head) * d);

  const auto x = to_float(stored_x);
  const auto b = to_float(stored_b), c = to_float(stored_c);
  at = in.after.offset(slot, head, n, p);
#pragma unroll
  for (int k = 0; k < P::kLines; ++k, at += in.after.stride[P::kLineAxis]) {
    Pack<float, P::kPack> state = to_float(lines[k]);
#pragma unroll
    for (int e = 0; e < P::kPack; ++e) {
      const int row = kAlongN ? e : k, column = kAlongN ? k : e;
      state.x[e] = fmaf(factor, state.x[e], b.x[row] * (d * x.x[column]));
      sum.x[column] = fmaf(c.x[row], state.x[e], sum.x[column]);
    }
    P::store(in.after, at, state);
  }
}

template <class T, class State, bool kAlongN>
__global__ void __launch_bounds__(kBlock, kAmd ? 1 : 4) update(Update<T> in) {
  using P = Patch<State, kAlongN>;
  __shared__ __align__(16) float partial[P::kDown][P::kBlockColumns + 4];
  // Neighbouring threads have neighbouring packs.
  const int thread = static_cast<int>(threadIdx.x), down = kAlongN ? thread % P::kDown : thread / P::kAcross,
            across = (kAlongN ? thread / P::kDown : thread % P::kAcross) * P::kColumns;
  const int rows = static_cast<int>(in.b.shape[2]), columns = static_cast<int>(in.x.shape[2]);
  BlockDigits digits;
  const int first = digits.next(ceil_div(columns, P::kBlockColumns)) * P::kBlockColumns;
  const int head = digits.next(in.x.shape[1]);
  await_earlier_kernels();
  const Index sequence = digits.last(), slot = in.slots.data == nullptr ? sequence : *in.slots.at(sequence);
  const bool stores_y = thread < P::kBlockColumns && first + thread < columns;
  if (slot < 0) {
    if (stores_y) in.readout.y.at(sequence, head)[first + thread] = from_float<T>(0.0F);
    return;
  }
  if (stores_y && in.readout.z.data != nullptr) prefetch(in.readout.z.at(sequence, head) + first + thread);

  Pack<float, P::kColumns> sum{};
#pragma unroll 1
  for (int n = down * P::kRows; n < rows && first + across < columns; n += P::kDown * P::kRows)
    update_patch<T, State, kAlongN>(in, sequence, slot, head, n, first + across, sum);

  store_pack(&partial[down][across], sum);
  __syncthreads();
  if (!stores_y) return;
  float total = 0;
#pragma unroll
  for (int i = 0; i < P::kDown; ++i) total += partial[i][thread];
  in.readout.template store<1>(sequence, head, first + thread, 1, {{total}},
                               {{in.x.at(sequence, head)[first + thread]}});
}

template <class T>
bool has_whole_patches(const Update<T>& in, bool along_n) {
  const auto is_whole = [](const auto& t, Index more) {
    return is_aligned(t.data, 16) && (t.stride[0] | t.stride[1] | more) % 8 == 0;
  };
  const int axis = along_n ? 3 : 2;
  return in.before.dtype == in.after.dtype && is_whole(in.before, in.before.stride[axis]) &&
         is_whole(in.after, in.after.stride[axis]) && is_whole(in.x, in.x.shape[2]) &&
         is_whole(in.b, in.b.shape[2]) && is_whole(in.c, in.c.shape[2]);
}

template <class State, class T>
kassay_status launch_update(const kassay_call* call, const Update<T>& in, bool along_n) {
  const int columns = along_n ? Patch<State, true>::kBlockColumns : Patch<State, false>::kBlockColumns;
  return launch_overlapped(call, along_n ? update<T, State, true> : update<T, State, false>,
                           in.x.shape[0] * in.x.shape[1] * ceil_div(in.x.shape[2], columns), kBlock, 0, in);
}

kassay_status run(const kassay_call* call) {
  if (!has_dense_rows(call)) return decline(call, kSparseRows);
  const kassay_tensor& x = tensor(call, "x");
  if (x.shape[0] * x.shape[1] * x.shape[2] == 0) return KASSAY_OK;
  return dispatch<F16, Bf16>(call, x.dtype, [&]<class T>(T) {
    const Update<T> in{view<const T, 3>(call, "x"),
                       view<const T, 3>(call, "B"),
                       view<const T, 3>(call, "C"),
                       view<const std::int32_t, 1>(call, "slot_mapping"),
                       step_sizes(call),
                       states(call, "state"),
                       states(call, "state_out"),
                       readout<T>(call),
                       static_cast<int>(x.shape[1] / tensor(call, "B").shape[1])};
    const bool along_n = parameter_is(call, "state_layout", "pn");
    if (!has_whole_patches(in, along_n)) return launch_update<void>(call, in, along_n);
    return in.before.dtype == KASSAY_F32 ? launch_update<float>(call, in, along_n)
                                         : launch_update<T>(call, in, along_n);
  });
}

const Registration kUpdate({.op = "ssm_state_update",
                            .run = run,
                            .convention = "round-once",
                            .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS});

}  // namespace
}  // namespace kassay::kernels::ssm
