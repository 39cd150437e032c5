// The whole scan in one kernel. A block walks one head of one sequence, 64 tokens at a time, with the state
// in registers: no chunk state, decay or C·B goes through global memory.
//
// y is a sum over the rows of the state. Past 128 of them there is one launch for each 128, and the partial
// sums wait in the workspace.
#include "kassay/device/kernels/ssm/scan.h"

#include "kassay/device/kernels/ssm/scan_hopper.h"

namespace kassay::kernels::ssm {
namespace {

// Each wave makes 16 rows of the mixing matrix, up to the diagonal.
template <class T>
__device__ __forceinline__ void prepare_mixing(Tiles<T>& tiles, Fill fill) {
  if (wave_id() * kTile >= fill.tokens) return;
  Sums scores[kTokenTiles]{};
  add_scores(scores, tiles, fill.rows, wave_id() + 1);
#pragma unroll
  for (int k = 0; k < kTokenTiles; ++k) {
    if (k > wave_id()) continue;
#pragma unroll
    for (int e = 0; e < kFragmentSize; e += 2) {
      const int i = wave_id() * kTile + Sums::row(e), j = k * kTile + Sums::column(e);
      const Pack<float, 2> decay = load_pack<2>(tiles.decays.decay + j),
                           step = load_pack<2>(tiles.decays.step + j);
      Pack<float, 2> pair;
#pragma unroll
      for (int s = 0; s < 2; ++s)
        pair.x[s] = mixed(scores[k].x[e + s], i, j + s, tiles.decays.decay[i], decay.x[s], step.x[s]);
      store_pack(tiles.mixing + i * kNarrow + j, from_float<T>(pair));
    }
  }
}

// Moves the state over one tile of tokens, and leaves their y in tiles.sums.
template <class T>
__device__ __forceinline__ void advance(Tiles<T>& tiles, Sums (&state)[kRowTiles], Fill fill) {
  prepare_mixing(tiles, fill);

  Sums y[kTokenTiles]{};
  if (fill.has_wave()) {
    const float factor = fast_exp(tiles.decays.decay[fill.tokens - 1]);
#pragma unroll
    for (int k = 0; k < kRowTiles; ++k) {
      if (k * kTile >= fill.rows) continue;
      add_carried(y, rounded<T>(state[k]), tiles, k, fill.tokens);
#pragma unroll
      for (float& value : state[k].x) value *= factor;
    }
    decay_carried(y, tiles.decays.decay);
    add_to_state(state, tiles, fill);
  }
  __syncthreads();
  if (fill.has_wave()) {
    add_mixed(y, tiles, fill.tokens, true);
    stage_transposed(tiles.sums, y);
  }
  __syncthreads();
}

template <class T>
__device__ __forceinline__ void store_y(const Scan<T>& in, const Tiles<T>& tiles, Index token, int head,
                                        int p, Fill fill) {
  for_each_pack(fill.tokens, fill.columns, [&](int row, int column) {
    const int count = fill.columns - column;
    Pack<float, kPack> sum = load_pack<kPack>(tiles.sums + row * kSumsPitch + column);
    if (in.b.shape[2] > kRows) {
      float* partial = in.partial + ((token + row) * in.x.shape[1] + head) * in.x.shape[2] + p + column;
      const Pack<float, kPack> earlier = load_pack<kPack>(partial, in.first_row > 0 ? count : 0);
#pragma unroll
      for (int e = 0; e < kPack; ++e) sum.x[e] += earlier.x[e];
      if (in.first_row + kRows < in.b.shape[2]) return store_pack(partial, sum, count);
    }
    in.readout.store(token + row, head, p + column, count, sum,
                     load_pack<kPack>(tiles.x + row * kNarrow + column));
  });
}

// Three blocks on a multiprocessor hide each other's loads. On AMD the bound keeps the accumulators in
// ordinary registers: LLVM 19 fails on a store that mixes the two kinds.
template <class T>
__global__ void __launch_bounds__(kThreads, kAmd ? 2 : 3) scan(Scan<T> in) {
  Tiles<T>& tiles = *dynamic_shared<Tiles<T>>();
  const ScanPlace place(in);
  const int p = place.p, head = place.head, group = place.group, n = in.first_row;
  const Index sequence = place.sequence, begin = place.begin, end = place.end;
  Fill fill{0, part(in.b.shape[2], n, kRows), part(in.x.shape[2], p, kColumns)};

  Sums state[kRowTiles]{};
  if (in.initial.data != nullptr) {
    visit_state(state, in.initial, in.initial.offset(sequence, head, n, p), fill,
                [&](float& value, Index at) { value = load_float(in.initial.dtype, in.initial.data, at); });
  }
  HeadSteps steps(in.steps, place);
  if (wave_id() == 0) steps.fetch(begin);

  for (Index token = begin; token < end; token += kTokens) {
    fill.tokens = part(end, token, kTokens);
    fetch<kRows>(tiles.b, in.b.at(token, group) + n, in.b.stride[0], fill.tokens, fill.rows);
    fetch<kRows>(tiles.c, in.c.at(token, group) + n, in.c.stride[0], fill.tokens, fill.rows);
    fetch<kColumns>(tiles.x, in.x.at(token, head) + p, in.x.stride[0], fill.tokens, fill.columns);
    if (wave_id() == 0) steps.prepare(tiles.decays, fill.tokens);
    finish_fetches();
    // The first wave has the least of the mixing matrix to do.
    if (wave_id() == 0) steps.fetch(token + kTokens);
    if (const Index ahead = token + kTokens + threadIdx.x; threadIdx.x < kTokens && ahead < end)
      prefetch(in.x.at(ahead, head) + p);
    with_fill(fill, [&](Fill known) { advance(tiles, state, known); });
    store_y(in, tiles, token, head, p, fill);
    __syncthreads();
  }
  visit_state(state, in.final, in.final.offset(sequence, head, n, p), fill,
              [&](float value, Index at) { store_float(in.final.dtype, in.final.data, at, value); });
}

kassay_status plan(const kassay_call* call, kassay_plan* needs) {
  const kassay_tensor& x = tensor(call, "x");
  if (tensor(call, "B").shape[2] > kRows)
    needs->workspace_bytes = x.shape[0] * x.shape[1] * x.shape[2] * sizeof(float);
  return KASSAY_OK;
}

kassay_status run(const kassay_call* call) {
  if (!has_dense_rows(call)) return decline(call, kSparseRows);
  return dispatch<F16, Bf16>(call, tensor(call, "x").dtype, [&]<class T>(T) {
    Scan<T> in{view<const T, 3>(call, "x"),
               view<const T, 3>(call, "B"),
               view<const T, 3>(call, "C"),
               view<const std::int32_t, 1>(call, "cu_seqlens"),
               step_sizes(call),
               states(call, "initial_state"),
               states(call, "final_state"),
               readout<T>(call),
               static_cast<float*>(call->workspace),
               0};
    const Index blocks = in.final.shape[0] * in.x.shape[1] * ceil_div(in.x.shape[2], kColumns);
#ifdef KASSAY_TARGET_CUDA
    if (blocks > 0 && suits_hopper(in))
      return launch(call, scan_on_hopper<T>, blocks, kThreads, HopperScan<T>::kSharedBytes, in);
#endif
    kassay_status status = KASSAY_OK;
    for (; blocks > 0 && status == KASSAY_OK && in.first_row < in.b.shape[2]; in.first_row += kRows) {
      status = launch(call, scan<T>, blocks, kThreads, sizeof(Tiles<T>), in);
    }
    return status;
  });
}

const Registration kScan(
    {.op = "ssm_scan", .run = run, .plan = plan, .convention = "round-operands", .flags = KASSAY_CAPTURABLE});

}  // namespace
}  // namespace kassay::kernels::ssm
