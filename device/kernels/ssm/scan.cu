// The whole scan. A block walks one head of one sequence, 64 tokens at a time, with the state in registers:
// no chunk state, decay or C·B goes through global memory. Sequences that would leave the card idle are cut
// into pieces first (schedule.h, handover.h).
//
// y is a sum over the rows of the state. Past 128 of them there is one launch for each 128, and the partial
// sums wait in the workspace.
#include "kassay/device/kernels/ssm/scan.h"

#include "kassay/device/kernels/ssm/handover.h"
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
    add_mixed(y, tiles, fill.tokens);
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
  await_earlier_kernels();
  const ScanPlace place(in, 0);
  if (place.is_idle()) return;
  const int p = place.p, head = place.head, group = place.group, n = in.first_row;
  const Index begin = place.begin, end = place.end;
  Fill fill{0, part(in.b.shape[2], n, kRows), part(in.x.shape[2], p, kColumns)};

  Sums state[kRowTiles]{};
  const auto walk = [&](const StatePlace& where, auto visit) { visit_state(state, where, fill, visit); };
  place.load_state(in, walk);
  HeadSteps steps(in.steps, head, end);

  for (Index token = begin; token < end; token += kTokens) {
    fill.tokens = part(end, token, kTokens);
    // Not a tile ahead: registers are short, and spilling dt would wait for it.
    if (wave_id() == 0) steps.fetch(token);
    fetch<kRows>(tiles.b, in.b.at(token, group) + n, in.b.stride[0], fill.tokens, fill.rows);
    fetch<kRows>(tiles.c, in.c.at(token, group) + n, in.c.stride[0], fill.tokens, fill.rows);
    fetch<kColumns>(tiles.x, in.x.at(token, head) + p, in.x.stride[0], fill.tokens, fill.columns);
    if (wave_id() == 0) steps.prepare(tiles.decays, fill.tokens);
    finish_fetches();
    if (const Index ahead = token + kTokens + threadIdx.x; threadIdx.x < kTokens && ahead < end) {
      prefetch(in.x.at(ahead, head) + p);
      in.steps.dt.prefetch_at(ahead, head);
    }
    with_fill(fill, [&](Fill known) { advance(tiles, state, known); });
    store_y(in, tiles, token, head, p, fill);
    __syncthreads();
  }
  place.store_state(in, walk);
}

struct BlockShape {
  int threads, units;
  int resident;  // on a multiprocessor

  // The blocks that take one piece.
  [[nodiscard]] Index blocks_each(const kassay_call* call) const {
    const kassay_tensor& x = tensor(call, "x");
    const Index groups = tensor(call, "B").shape[1];
    return groups * ceil_div(x.shape[1] / greater(groups, 1) * ceil_div(x.shape[2], kColumns), units);
  }
};

// On AMD one block takes most of the shared memory.
constexpr BlockShape kPortable{kThreads, 1, kAmd ? 1 : 3};

// The schedule comes first, if there is one. The places of the rest count floats.
struct Workspace {
  Workspace(const kassay_call* call, BlockShape shape) {
    const kassay_tensor& x = tensor(call, "x");
    const Index heads = x.shape[1], columns = x.shape[2], rows = tensor(call, "B").shape[2];
    at_once = pieces_at_once(x.shape[0], shape.blocks_each(call), shape.resident);
    handed = at_once > 0 ? sizeof(Schedule) / sizeof(float) : 0;
    factors = handed + 2 * at_once * heads * columns * rows;
    partial = ceil_div(factors + 2 * at_once * heads, kPack) * kPack;
    end = partial + (rows > kRows ? x.shape[0] * heads * columns : 0);
  }

  int at_once;
  Index handed, factors, partial, end;
};

#ifdef KASSAY_TARGET_CUDA
// A unit is quicker in a block of its own, if there are multiprocessors to spare.
BlockShape hopper_shape(const kassay_call* call, Index sequences) {
  constexpr BlockShape kAlone{hopper::kScanThreads, 1, 1},
      kPaired{hopper::kScanThreads, hopper::kScanUnits, 1};
  static_assert(kPaired.units * kPaired.resident <= kPortable.resident, "the workspace is planned for that");
  const bool has_room = sequences * kAlone.blocks_each(call) <= multiprocessor_count();
  return has_room && Workspace(call, kPaired).at_once == 0 ? kAlone : kPaired;
}
#endif

kassay_status plan(const kassay_call* call, kassay_plan* needs) {
  needs->workspace_bytes = Workspace(call, kPortable).end * sizeof(float);
  return KASSAY_OK;
}

template <class T>
kassay_status launch_scan(const kassay_call* call, Scan<T> in, void (*kernel)(Scan<T>),
                          std::size_t shared_bytes, BlockShape shape) {
  const Workspace places(call, shape);
  auto* workspace = static_cast<float*>(call->workspace);
  in.block_units = shape.units;
  in.partial = workspace + places.partial;
  kassay_status status = KASSAY_OK;
  if (places.at_once > 0) {
    const Index heads = in.x.shape[1], columns = in.x.shape[2], rows = in.b.shape[2];
    auto* schedule = static_cast<Schedule*>(call->workspace);
    in.listed = 2 * places.at_once;
    in.schedule = schedule;
    in.handed = {{workspace + places.handed,
                  {in.listed, heads, rows, columns},
                  {heads * columns * rows, columns * rows, 1, rows}},
                 KASSAY_F32};
    status = launch_schedule(call, places.at_once, schedule);
    if (status == KASSAY_OK) status = launch_handover(call, in, workspace + places.factors);
  }
  const Index blocks = (in.listed + in.final.shape[0]) * shape.blocks_each(call);
  // Not overlapped: a few long blocks would crowd onto the multiprocessors that are free first.
  for (; status == KASSAY_OK && in.first_row < in.b.shape[2]; in.first_row += kRows)
    status = launch(call, kernel, blocks, shape.threads, shared_bytes, in);
  return status;
}

kassay_status run(const kassay_call* call) {
  if (!has_dense_rows(call)) return decline(call, kSparseRows);
  return dispatch<F16, Bf16>(call, tensor(call, "x").dtype, [&]<class T>(T) {
    const Scan<T> in{view<const T, 3>(call, "x"),
                     view<const T, 3>(call, "B"),
                     view<const T, 3>(call, "C"),
                     view<const std::int32_t, 1>(call, "cu_seqlens"),
                     step_sizes(call),
                     states(call, "initial_state"),
                     states(call, "final_state"),
                     readout<T>(call)};
    if (in.final.shape[0] * kPortable.blocks_each(call) * in.b.shape[2] == 0) return KASSAY_OK;
#ifdef KASSAY_TARGET_CUDA
    if (hopper::suits_scan(in)) {
      return launch_scan(call, in, hopper::scan<T>, wgmma::shared_bytes_for<hopper::ScanTiles>(),
                         hopper_shape(call, in.final.shape[0]));
    }
#endif
    return launch_scan(call, in, scan<T>, sizeof(Tiles<T>), kPortable);
  });
}

const Registration kScan(
    {.op = "ssm_scan", .run = run, .plan = plan, .convention = "round-operands", .flags = KASSAY_CAPTURABLE});

}  // namespace
}  // namespace kassay::kernels::ssm
