// The three stages that are matrix products within a chunk.
#include "kassay/device/kernels/ssm/bmm_hopper.h"
#include "kassay/device/kernels/ssm/slabs.h"

namespace kassay::kernels::ssm {
namespace {

// chunk_states = Σ_j B_j·(exp(a_last - a_j)·d_j·x_j)ᵀ
template <class T>
__global__ void __launch_bounds__(kThreads)
    chunk_state(Batch batch, View<const T, 3> x, View<const T, 3> b, View<const float, 3> delta,
                View<const float, 3> decay, Floats<4> out) {
  Terms<T>& tiles = *dynamic_shared<Terms<T>>();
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
  visit_state(state, state_at(out, chunk, head, n, p), fill,
              [&](float value, Index at) { static_cast<float*>(out.data)[at] = value; });
}

template <class T>
struct BmmTiles {
  Slab<T> slabs[2];
  T staged[kWaves][kTile * kNarrow];
};

// Four lanes have a whole sector of a row, so floats need not go through shared memory.
__device__ __forceinline__ void store_f32_rows(const Window<float>& to, const Sums (&sums)[kColumnTiles]) {
#pragma unroll
  for (int c = 0; c < kColumnTiles; ++c) {
#pragma unroll
    for (int e = 0; e < kFragmentSize; e += 2) {
      const int row = Sums::row(e), column = c * kTile + Sums::column(e);
      store_pack(to.data + row * to.stride + column, Pack<float, 2>{{sums[c].x[e], sums[c].x[e + 1]}},
                 row < to.height ? to.width - column : 0);
    }
  }
}

// CB_ij = C_i·B_j. A block takes 128 rows, 64 columns at a time, and copies a slab while it works on the one
// before.
template <class T>
__global__ void __launch_bounds__(kThreads, kAmd ? 2 : 3)
    chunk_bmm(Batch batch, View<const T, 3> b, View<const T, 3> c, Floats<4> out) {
  BmmTiles<T>& tiles = *dynamic_shared<BmmTiles<T>>();
  BlockDigits digits;
  const int i = digits.next(ceil_div(batch.chunk, kHeight)) * kHeight, group = digits.next(b.shape[1]);
  const Index chunk = digits.last();
  const Run run = batch.tokens_of(chunk);
  const int height = part(run.length, i, kHeight), length = static_cast<int>(run.length);
  if (height <= 0) return;

  const int rows = static_cast<int>(b.shape[2]);
  SlabSums sums{};
  int j = -kColumns, n = rows;  // of the slab that has arrived
  for (int step = 0; j < length; ++step) {
    const bool ends_sum = n + kDepth >= rows;
    const int next_j = ends_sum ? j + kColumns : j, next_n = ends_sum ? 0 : n + kDepth;
    if (next_j < length) {
      // Up to two slabs of C stay where they are.
      const int depth = part(rows, next_n, kDepth), fresh = step < 2 || rows > 2 * kDepth ? height : 0;
      fetch_slab(tiles.slabs[step % 2],
                 {c.at(run.first_token + i, group) + next_n, c.stride[0], fresh, depth}, 0,
                 {b.at(run.first_token + next_j, group) + next_n, b.stride[0], part(length, next_j, kColumns),
                  depth});
    }
    const Slab<T>& slab = tiles.slabs[(step + 1) % 2];
    const int width = part(length, j, kColumns);
    if (step > 0) {
      add_slab(sums, slab, true, {height, part(rows, n, kDepth), width},
               [&](int half, int k) { return load_left(slab, half, k); });
    }
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int left = height - first_row(half);
      if (step == 0 || !ends_sum || left <= 0) continue;
      const Index first = out.offset(chunk, group, i + first_row(half)) + j;
      if (out.dtype == KASSAY_F32) {
        store_f32_rows({static_cast<float*>(out.data) + first, out.stride[2], left, width}, sums[half]);
      } else {
        store_rows<T>({static_cast<T*>(out.data) + first, out.stride[2], left, width}, sums[half],
                      tiles.staged[wave_id()]);
      }
#pragma unroll
      for (Sums& tile : sums[half]) tile = {};
    }
    j = next_j;
    n = next_n;
    finish_fetches();
  }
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

// y_i = (exp(a_i)·C_iᵀ·S + Σ_(j≤i) (CB_ij·exp(a_i - a_j)·d_j)·x_j + D·x_i)·silu(z_i)
//
// A block takes 128 tokens and 64 columns of a head. Its slabs are those of C and S, then those of CB and x
// up to the diagonal, and last z. It copies one while it works on the one before. The mixing matrix is made
// in registers, on the way from a slab to the product.
template <class T>
class ChunkScanBlock {
  struct Stage : Slab<T> {
    float weights[2 * kDepth];  // a_j, then d_j
  };

 public:
  static constexpr std::size_t kSharedBytes = 2 * sizeof(Stage);

  __device__ __forceinline__ explicit ChunkScanBlock(const ChunkScan<T>& in) : in_(in) {
    BlockDigits digits;
    p_ = digits.next(ceil_div(in.x.shape[2], kColumns)) * kColumns;
    i_ = digits.next(ceil_div(in.batch.chunk, kHeight)) * kHeight;
    head_ = digits.next(in.x.shape[1]);
    group_ = head_ / static_cast<int>(in.x.shape[1] / in.c.shape[1]);
    chunk_ = digits.last();
    const Run run = in.batch.tokens_of(chunk_);
    first_token_ = run.first_token;
    height_ = part(run.length, i_, kHeight);
    width_ = part(in.x.shape[2], p_, kColumns);
  }

  __device__ __forceinline__ void run() {
    if (height_ <= 0) return;
    Stage* stages = dynamic_shared<Stage>();
    const int state_steps = ceil_div(rows(), kDepth), steps = state_steps + ceil_div(i_ + height_, span());
    for (int step = 0; step <= steps; ++step) {
      Stage& next = stages[step % 2];
      const Stage& now = stages[(step + 1) % 2];
      const int j = (step - state_steps) * span();
      const float weight = start_copies(next, step * kDepth, j);
      if (step == 0) {
        load_own_decays();
      } else if (j <= 0) {
        add_carried(now, (step - 1) * kDepth);
      } else {
        add_mixed(now, j - span());
      }
      if (threadIdx.x < 2 * kDepth) next.weights[threadIdx.x] = weight;
      finish_fetches();
    }
    store_y(stages[steps % 2]);
  }

 private:
  [[nodiscard]] __device__ int rows() const { return static_cast<int>(in_.c.shape[2]); }
  // f32 scores are copied as pairs of T, so a slab has half as many.
  [[nodiscard]] __device__ int score_size() const { return in_.scores.dtype == KASSAY_F32 ? 2 : 1; }
  [[nodiscard]] __device__ int span() const { return in_.scores.dtype == KASSAY_F32 ? kDepth / 2 : kDepth; }

  // The slab at row n of the state while j is negative, and then at token j. Gives this thread's weight.
  __device__ __forceinline__ float start_copies(Stage& to, int n, int j) const {
    const int tokens = part(i_ + height_, j, span()), thread = static_cast<int>(threadIdx.x);
    Window<const T> left{}, right{};
    int top = 0;
    float weight = 0;
    if (j < 0) {
      const int depth = part(rows(), n, kDepth);
      const Index stride = in_.entry.stride[2];
      left = {in_.c.at(first_token_ + i_, group_) + n, in_.c.stride[0], height_, depth};
      right = {in_.entry.at(chunk_, head_) + (in_.transposed ? p_ * stride + n : n * stride + p_), stride,
               in_.transposed ? width_ : depth, in_.transposed ? depth : width_};
    } else if (tokens > 0) {
      left = {
          static_cast<const T*>(in_.scores.data) + (in_.scores.offset(chunk_, group_, i_) + j) * score_size(),
          in_.scores.stride[2] * score_size(), height_, tokens * score_size()};
      top = j - i_ >= kTokens ? kTokens : 0;
      right = {in_.x.at(first_token_ + j, head_) + p_, in_.x.stride[0], tokens, width_};
      const float* weights = thread < kDepth ? in_.decay.at(chunk_, head_) : in_.delta.at(chunk_, head_);
      if (thread < 2 * kDepth && thread % kDepth < tokens) weight = weights[j + thread % kDepth];
    } else if (in_.readout.z.data != nullptr) {
      left = {in_.readout.z.at(first_token_ + i_, head_) + p_, in_.readout.z.stride[0], height_, width_};
    }
    fetch_slab<T>(to, left, top, right);
    return weight;
  }

  // Element e of a tile lies in row e / 2 % 2 of a lane's two, which on AMD are the same.
  __device__ __forceinline__ void load_own_decays() {
    const float* decay = in_.decay.at(chunk_, head_) + i_;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
#pragma unroll
      for (int r = 0; r < 2; ++r)
        own_[half][r] = decay[lesser(first_row(half) + Sums::row(2 * r), height_ - 1)];
    }
    skip_ = in_.readout.skip.load(0, head_);
  }

  __device__ __forceinline__ void add_carried(const Stage& slab, int n) {
    add_slab<T>(y_, slab, in_.transposed, {height_, part(rows(), n, kDepth), width_},
                [&](int half, int k) { return load_left<T>(slab, half, k); });
    if (n + kDepth < rows()) return;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const float factor[2] = {fast_exp(own_[half][0]), fast_exp(own_[half][1])};
#pragma unroll
      for (Sums& tile : y_[half]) {
#pragma unroll
        for (int e = 0; e < kFragmentSize; ++e) tile.x[e] *= factor[e / 2 % 2];
      }
    }
  }

  __device__ __forceinline__ Sums load_scores(const Stage& slab, int half, int k, int tokens) const {
    if (tokens > kDepth / 2 || in_.scores.dtype != KASSAY_F32) return widened(load_left<T>(slab, half, k));
    Sums scores;
#pragma unroll
    for (int e = 0; e < kFragmentSize; e += 2) {
      const auto* row =
          reinterpret_cast<const float*>(slab.left + (first_row(half) + Sums::row(e)) * kNarrow);
      const int column = k * kTile + Sums::column(e);
      const Pack<float, 2> pair = column < tokens ? load_pack<2>(row + column) : Pack<float, 2>{};
      scores.x[e] = pair.x[0];
      scores.x[e + 1] = pair.x[1];
    }
    return scores;
  }

  __device__ __forceinline__ void add_mixed(const Stage& slab, int j) {
    const int tokens = part(i_ + height_, j, span()), diagonal = j - i_;
    add_slab<T>(y_, slab, false, {height_, tokens, width_, diagonal}, [&](int half, int k) {
      Sums mixing = load_scores(slab, half, k, tokens);
#pragma unroll
      for (int e = 0; e < kFragmentSize; e += 2) {
        const float* weights = slab.weights + k * kTile + Sums::column(e);
        const Pack<float, 2> decay = load_pack<2>(weights), step = load_pack<2>(weights + kDepth);
#pragma unroll
        for (int s = 0; s < 2; ++s)
          mixing.x[e + s] *= fast_exp(own_[half][e / 2 % 2] - decay.x[s]) * step.x[s];
      }
      if (first_row(half) == diagonal + k * kTile) {
#pragma unroll
        for (int e = 0; e < kFragmentSize; ++e)
          mixing.x[e] = Sums::column(e) <= Sums::row(e) ? mixing.x[e] : 0;
      }
      return rounded<T>(mixing);
    });
    // D·x, while the wave's own tokens are in the slab.
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int row = first_row(half) - diagonal;
      if (row < 0 || row >= tokens) continue;
#pragma unroll
      for (int c = 0; c < kColumnTiles; ++c) {
        if (c * kTile >= width_) continue;
        const Sums x = widened(load_a(slab.right + row * kNarrow + c * kTile, kNarrow));
#pragma unroll
        for (int e = 0; e < kFragmentSize; ++e) y_[half][c].x[e] = fmaf(skip_, x.x[e], y_[half][c].x[e]);
      }
    }
  }

  __device__ __forceinline__ void store_y(Stage& gate) {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int row = first_row(half);
      if (row >= height_) continue;
#pragma unroll
      for (int c = 0; c < kColumnTiles; ++c) {
        if (in_.readout.z.data == nullptr || c * kTile >= width_) continue;
        const Sums z = widened(load_left<T>(gate, half, c));
#pragma unroll
        for (int e = 0; e < kFragmentSize; ++e) y_[half][c].x[e] *= Silu{}(z.x[e]);
      }
      store_rows<T>({in_.readout.y.at(first_token_ + i_ + row, head_) + p_, in_.readout.y.stride[0],
                     height_ - row, width_},
                    y_[half], gate.left + row * kNarrow);
    }
  }

  const ChunkScan<T>& in_;
  int p_, i_, head_, group_, height_, width_;
  Index chunk_, first_token_;
  float own_[kHalves][2] = {};  // a_i
  float skip_ = 0;
  SlabSums y_ = {};
};

template <class T>
__global__ void __launch_bounds__(kThreads, kAmd ? 2 : 4) chunk_scan(ChunkScan<T> in) {
  ChunkScanBlock<T>(in).run();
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
                  kThreads, sizeof(Terms<T>), batch, x, b, view<const float, 3>(call, "delta"),
                  view<const float, 3>(call, "decay"), states(call, "chunk_states"));
  });
}

kassay_status run_chunk_bmm(const kassay_call* call) {
  return run_stage(call, "B", "CB", [&]<class T>(T, const Batch& batch) {
    const auto b = view<const T, 3>(call, "B"), c = view<const T, 3>(call, "C");
    const Floats<4> out = floats<4>(call, "CB");
#ifdef KASSAY_TARGET_CUDA
    if (hopper::suits_bmm(batch, b, c, out)) return hopper::launch_bmm(call, batch, b, c, out);
#endif
    return launch(call, chunk_bmm<T>, batch.chunks * b.shape[1] * ceil_div(batch.chunk, kHeight), kThreads,
                  sizeof(BmmTiles<T>), batch, b, c, out);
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
        batch.chunks * in.x.shape[1] * ceil_div(batch.chunk, kHeight) * ceil_div(in.x.shape[2], kColumns),
        kThreads, ChunkScanBlock<T>::kSharedBytes, in);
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
