// The three stages that are matrix products within a chunk.
#include "kassay/device/kernels/ssm/tiles.h"

namespace kassay::kernels::ssm {
namespace {

// chunk_states = Σ_j B_j·(exp(a_last - a_j)·d_j·x_j)ᵀ
template <class T>
__global__ void __launch_bounds__(kThreads)
    chunk_state(Batch batch, View<const T, 3> x, View<const T, 3> b, View<const float, 3> delta,
                View<const float, 3> decay, Floats<4> out) {
  Tiles<T>& tiles = *dynamic_shared<Tiles<T>>();
  BlockDigits digits;
  const int p = digits.next(ceil_div(x.shape[2], kColumns)) * kColumns,
            n = digits.next(ceil_div(b.shape[2], kRows)) * kRows;
  const int head = digits.next(x.shape[1]), group = head / static_cast<int>(x.shape[1] / b.shape[1]);
  const Index chunk = digits.last();
  const Run run = batch.tokens_of(chunk);
  if (run.length <= 0) return;

  const float *a = decay.at(chunk, head), *d = delta.at(chunk, head);
  Fill fill{0, part(b.shape[2], n, kRows), part(x.shape[2], p, kColumns)};
  Sums state[kRowTiles]{};
  for (int t = 0; t < run.length; t += kTokens) {
    fill.tokens = part(run.length, t, kTokens);
    fetch<kRows>(tiles.b, b.at(run.first_token + t, group) + n, b.stride[0], fill.tokens, fill.rows);
    fetch<kColumns>(tiles.x, x.at(run.first_token + t, head) + p, x.stride[0], fill.tokens, fill.columns);
    if (const int j = static_cast<int>(threadIdx.x); j < kTokens) {
      tiles.decays.weight[j] = j < fill.tokens ? fast_exp(a[batch.chunk - 1] - a[t + j]) * d[t + j] : 0;
    }
    finish_fetches();
    if (fill.has_wave()) with_fill(fill, [&](Fill known) { add_to_state(state, tiles, known); });
    __syncthreads();
  }
  visit_state(state, out, out.offset(chunk, head, n, p), fill,
              [&](float value, Index at) { static_cast<float*>(out.data)[at] = value; });
}

// CB_ij = C_i·B_j
template <class T>
__global__ void __launch_bounds__(kThreads)
    chunk_bmm(Batch batch, View<const T, 3> b, View<const T, 3> c, Floats<4> out) {
  Tiles<T>& tiles = *dynamic_shared<Tiles<T>>();
  BlockDigits digits;
  const int j = digits.next(ceil_div(batch.chunk, kTokens)) * kTokens,
            i = digits.next(ceil_div(batch.chunk, kTokens)) * kTokens;
  const int group = digits.next(b.shape[1]);
  const Index chunk = digits.last();
  const Run run = batch.tokens_of(chunk);
  const int height = part(run.length, i, kTokens), width = part(run.length, j, kTokens);
  if (height <= 0 || width <= 0) return;

  Sums scores[kTokenTiles]{};
  for (int n = 0; n < b.shape[2]; n += kRows) {
    const int rows = part(b.shape[2], n, kRows);
    fetch<kRows>(tiles.c, c.at(run.first_token + i, group) + n, c.stride[0], height, rows);
    fetch<kRows>(tiles.b, b.at(run.first_token + j, group) + n, b.stride[0], width, rows);
    finish_fetches();
    if (wave_id() * kTile < height) add_scores(scores, tiles, rows, ceil_div(width, kTile));
    __syncthreads();
  }
#pragma unroll
  for (int k = 0; k < kTokenTiles; ++k) {
#pragma unroll
    for (int e = 0; e < kFragmentSize; ++e)
      tiles.sums[(wave_id() * kTile + Sums::row(e)) * kSumsPitch + k * kTile + Sums::column(e)] =
          scores[k].x[e];
  }
  __syncthreads();
  for_each_pack(height, width, [&](int row, int column) {
    store_floats(out.dtype, out.data, out.offset(chunk, group, i + row) + j + column,
                 load_pack<kPack>(tiles.sums + row * kSumsPitch + column), width - column);
  });
}

template <class T>
struct ChunkScan {
  Batch batch;
  View<const T, 3> x, c;
  Floats<4> scores;
  View<const float, 3> delta, decay;
  View<const T, 4> entry;
  bool transposed;  // The entry states are [P, N].
  Readout<T> readout;
};

// y += C·S for the block's tokens, from `c` on.
template <class T>
__device__ __forceinline__ void read_entry_state(Sums (&y)[kTokenTiles], const ChunkScan<T>& in,
                                                 Tiles<T>& tiles, const T* c, const T* state, int p,
                                                 Fill fill) {
  const Index stride = in.entry.stride[2];
  for (int n = 0; n < in.c.shape[2]; n += kRows) {
    fill.rows = part(in.c.shape[2], n, kRows);
    fetch<kRows>(tiles.c, c + n, in.c.stride[0], fill.tokens, fill.rows);
    if (in.transposed) {
      fetch<kRows>(tiles.b, state + p * stride + n, stride, fill.columns, fill.rows);
    } else {
      fetch<kColumns>(tiles.b, state + n * stride + p, stride, fill.rows, fill.columns);
    }
    finish_fetches();
    for (int k = 0; fill.has_wave() && k * kTile < fill.rows; ++k) {
      add_carried(y,
                  in.transposed ? load_a(tiles.b + (wave_id() * kWide + k) * kTile, kWide)
                                : load_a_transposed(tiles.b + (k * kNarrow + wave_id()) * kTile, kNarrow),
                  tiles, k, fill.tokens);
    }
    __syncthreads();
  }
}

// y_i = (exp(a_i)·C_iᵀ·S + Σ_(j≤i) (CB_ij·exp(a_i - a_j)·d_j)·x_j + D·x_i)·silu(z_i)
template <class T>
__global__ void __launch_bounds__(kThreads) chunk_scan(ChunkScan<T> in) {
  Tiles<T>& tiles = *dynamic_shared<Tiles<T>>();
  BlockDigits digits;
  const int p = digits.next(ceil_div(in.x.shape[2], kColumns)) * kColumns,
            i = digits.next(ceil_div(in.batch.chunk, kTokens)) * kTokens;
  const int head = digits.next(in.x.shape[1]), group = head / static_cast<int>(in.x.shape[1] / in.c.shape[1]);
  const Index chunk = digits.last();
  const Run run = in.batch.tokens_of(chunk);
  const Fill fill{part(run.length, i, kTokens), 0, part(in.x.shape[2], p, kColumns)};
  if (fill.tokens <= 0) return;

  const float *a = in.decay.at(chunk, head), *d = in.delta.at(chunk, head);
  if (const int t = static_cast<int>(threadIdx.x); t < kTokens)
    tiles.decays.decay[t] = t < fill.tokens ? a[i + t] : 0;
  Sums y[kTokenTiles]{};
  read_entry_state(y, in, tiles, in.c.at(run.first_token + i, group), in.entry.at(chunk, head), p, fill);
  if (fill.has_wave()) decay_carried(y, tiles.decays.decay);

  for (int j = 0; j <= i; j += kTokens) {
    const int width = part(run.length, j, kTokens);
    fetch<kColumns>(tiles.x, in.x.at(run.first_token + j, head) + p, in.x.stride[0], width, fill.columns);
    const int own = static_cast<int>(threadIdx.x) % (kTokens / kPack) * kPack;
    const Pack<float, kPack> a_j = load_pack<kPack>(a + j + own, width - own),
                             d_j = load_pack<kPack>(d + j + own, width - own);
    for_each_pack(
        ceil_div(fill.tokens, kTile) * kTile, ceil_div(width, kTile) * kTile, [&](int row, int column) {
          const int visible = row < fill.tokens ? i + row - j - column + 1 : 0;
          Pack<float, kPack> m = load_floats<kPack>(in.scores.dtype, in.scores.data,
                                                    in.scores.offset(chunk, group, i + row) + j + column,
                                                    visible > 0 ? width - column : 0);
#pragma unroll
          for (int e = 0; e < kPack; ++e)
            m.x[e] = e < visible ? m.x[e] * (fast_exp(tiles.decays.decay[row] - a_j.x[e]) * d_j.x[e]) : 0;
          store_pack(tiles.mixing + row * kNarrow + column, from_float<T>(m));
        });
    finish_fetches();
    if (fill.has_wave()) add_mixed(y, tiles, fill.tokens, j == i);
    if (j == i && fill.has_wave()) stage_transposed(tiles.sums, y);
    __syncthreads();
  }
  for_each_pack(fill.tokens, fill.columns, [&](int row, int column) {
    in.readout.store(run.first_token + i + row, head, p + column, fill.columns - column,
                     load_pack<kPack>(tiles.sums + row * kSumsPitch + column),
                     load_pack<kPack>(tiles.x + row * kNarrow + column));
  });
}

// Checks the call, and gives `body` the storage type and the batch.
template <class Body>
kassay_status run_stage(const kassay_call* call, const char* by_token, const char* by_chunk, Body body) {
  if (!has_dense_rows(call)) return decline(call, kSparseRows);
  const kassay_tensor &tokens = tensor(call, by_token), &chunks = tensor(call, by_chunk);
  const Batch batch = batch_of(call, tokens.shape[0], chunks.shape[0], chunks.shape[2]);
  if (batch.is_empty()) return KASSAY_OK;
  return dispatch<F16, Bf16>(call, tokens.dtype, [&](auto type) { return body(type, batch); });
}

kassay_status run_chunk_state(const kassay_call* call) {
  return run_stage(call, "x", "decay", [&]<class T>(T, const Batch& batch) {
    const auto x = view<const T, 3>(call, "x"), b = view<const T, 3>(call, "B");
    return launch(call, chunk_state<T>,
                  batch.chunks * x.shape[1] * ceil_div(b.shape[2], kRows) * ceil_div(x.shape[2], kColumns),
                  kThreads, sizeof(Tiles<T>), batch, x, b, view<const float, 3>(call, "delta"),
                  view<const float, 3>(call, "decay"), states(call, "chunk_states"));
  });
}

kassay_status run_chunk_bmm(const kassay_call* call) {
  return run_stage(call, "B", "CB", [&]<class T>(T, const Batch& batch) {
    const auto b = view<const T, 3>(call, "B");
    const Index side = ceil_div(batch.chunk, kTokens);
    return launch(call, chunk_bmm<T>, batch.chunks * b.shape[1] * side * side, kThreads, sizeof(Tiles<T>),
                  batch, b, view<const T, 3>(call, "C"), floats<4>(call, "CB"));
  });
}

kassay_status run_chunk_scan(const kassay_call* call) {
  return run_stage(call, "x", "decay", [&]<class T>(T, const Batch& batch) {
    const ChunkScan<T> in{batch,
                          view<const T, 3>(call, "x"),
                          view<const T, 3>(call, "C"),
                          floats<4>(call, "CB"),
                          view<const float, 3>(call, "delta"),
                          view<const float, 3>(call, "decay"),
                          view<const T, 4>(call, "entry_states"),
                          parameter_is(call, "state_layout", "pn"),
                          readout<T>(call)};
    return launch(
        call, chunk_scan<T>,
        batch.chunks * in.x.shape[1] * ceil_div(batch.chunk, kTokens) * ceil_div(in.x.shape[2], kColumns),
        kThreads, sizeof(Tiles<T>), in);
  });
}

const Registration kChunkState(
    {.op = "ssm_chunk_state", .run = run_chunk_state, .convention = "round-x", .flags = KASSAY_CAPTURABLE});
const Registration kChunkBmm(
    {.op = "ssm_chunk_bmm", .run = run_chunk_bmm, .convention = "round-once", .flags = KASSAY_CAPTURABLE});
const Registration kChunkScan({.op = "ssm_chunk_scan",
                               .run = run_chunk_scan,
                               .convention = "round-operands",
                               .flags = KASSAY_CAPTURABLE});

}  // namespace
}  // namespace kassay::kernels::ssm
