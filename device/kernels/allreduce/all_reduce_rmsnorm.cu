// s = the sum of x over ranks, rounded to T, plus the residual; then RMSNorm, with or without quantisation.
// Only the sum travels. Every rank normalises every row itself, by the same steps, and so gets the same bits.
#include "kassay/device/kernels/allreduce/tile.h"
#include "kassay/device/kernels/norm/row.h"

namespace kassay::kernels::allreduce {
namespace {

template <class T>
struct Rows {
  View<const T, 2> residual;
  View<T, 2> residual_out;
  int team_size;
};

// `sums` holds `count` rows from `first_row` on, `stride` elements apart.
template <bool kQuantised, class T>
__device__ __forceinline__ void normalise_tile(const Rows<T>& rows, const norm::Steps<T>& steps,
                                               const T* sums, std::int64_t stride, std::int64_t first_row,
                                               int count) {
  constexpr int N = kPackSize<T>;
  const int thread = static_cast<int>(threadIdx.x);
  for (int done = 0; done < count; done += kThreads / rows.team_size) {
    const int wanted = done + thread / rows.team_size, in_tile = lesser(wanted, count - 1);
    const auto row = static_cast<std::uint32_t>(first_row + in_tile);
    norm::normalise_in_passes<kQuantised>(
        steps, {rows.team_size, thread % rows.team_size, wanted < count}, {row},
        [&](int at, int left) {
          Pack<float, N> s = to_float(load_pack<N>(sums + in_tile * stride + at));
          const Pack<float, N> residual = to_float(load_pack<N>(rows.residual.at(row) + at, left));
#pragma unroll
          for (int k = 0; k < N; ++k) s.x[k] += residual.x[k];
          return s;
        },
        [&](int at, const Pack<float, N>& s, int left) {
          store_pack(rows.residual_out.at(row) + at, from_float<T>(s), left);
        });
  }
}

template <class T, bool kQuantised>
__global__ void __launch_bounds__(kThreads)
    all_reduce_rmsnorm(Group group, Tiling tiling, PackedRows<const T> x, Rows<T> rows, norm::Steps<T> steps,
                       T* workspace) {
  constexpr std::int64_t N = kPackSize<T>;
  Exchange<T> exchange(group);
  T* const sums = workspace + blockIdx.x * tiling.tile_packs * N;
  for_each_tile(tiling, [&](std::int64_t first, int count) {
    reduce_tile(exchange, x, first, count, tiling.two_shot,
                [&](int i, const Pack<T>& sum) { store_pack(sums + i * N, sum); });
    __syncthreads();
    normalise_tile<kQuantised>(rows, steps, sums, x.row_packs * N, first / x.row_packs,
                               static_cast<int>(count / x.row_packs));
  });
}

// A tile is whole rows.
Tiling tiling_of(const kassay_call* call) {
  return {call, tensor(call, "x").shape[0] * row_packs(call), greater(row_packs(call), 1)};
}

kassay_status plan(const kassay_call* call, kassay_plan* needs) {
  const Tiling tiling = tiling_of(call);
  needs->peer_bytes = peer_bytes(tiling.blocks, tiling.tile_packs);
  needs->workspace_bytes = tiling.blocks * tiling.tile_packs * kPackBytes;
  return KASSAY_OK;
}

template <bool kQuantised>
kassay_status run(const kassay_call* call) {
  const Tiling tiling = tiling_of(call);
  if (const kassay_status status = check_call(call); status != KASSAY_OK || tiling.packs == 0) return status;
  const kassay_tensor& x = tensor(call, "x");
  if (x.shape[0] > UINT32_MAX) return decline(call, "there are 2^32 rows or more");
  return dispatch<F16, Bf16>(call, x.dtype, [&]<class T>(T) {
    const int team_size = norm::team_size<T>(x.shape[1]);
    const Rows<T> rows{.residual = view<const T, 2>(call, "residual"),
                       .residual_out = view<T, 2>(call, "residual_out"),
                       .team_size = team_size > kWaveSize ? kThreads : team_size};
    return launch(call, all_reduce_rmsnorm<T, kQuantised>, tiling.blocks, kThreads, 0,
                  Group(call, tiling.tile_packs), tiling, PackedRows(view<const T, 2>(call, "x")), rows,
                  norm::steps_of<T>(call, x.shape[1]), static_cast<T*>(call->workspace));
  });
}

kassay_kernel fused_kernel(const char* op, kassay_status (*run_op)(const kassay_call*)) {
  return {.op = op,
          .run = run_op,
          .plan = plan,
          .convention = "round-ranks",
          .flags = KASSAY_MAY_ALIAS | KASSAY_CAPTURABLE};
}

const Registration kPlain(fused_kernel("all_reduce_rmsnorm", run<false>));
const Registration kQuantising(fused_kernel("all_reduce_rmsnorm_quant", run<true>));

}  // namespace
}  // namespace kassay::kernels::allreduce
