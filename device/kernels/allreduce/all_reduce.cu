// y = the sum of x over ranks, on every rank.
#include "kassay/device/kernels/allreduce/tile.h"

namespace kassay::kernels::allreduce {
namespace {

template <class T>
__global__ void __launch_bounds__(kThreads)
    all_reduce(Group group, Tiling tiling, PackedRows<const T> x, PackedRows<T> y) {
  Exchange<T> exchange(group);
  for_each_tile(tiling, [&](std::int64_t first, int count) {
    reduce_tile(exchange, x, first, count, tiling.two_shot,
                [&](int i, const Pack<T>& sum) { y.store(first + i, sum); });
  });
}

Tiling tiling_of(const kassay_call* call) {
  return {call, tensor(call, "x").shape[0] * row_packs(call), kThreads};
}

kassay_status plan(const kassay_call* call, kassay_plan* needs) {
  const Tiling tiling = tiling_of(call);
  needs->peer_bytes = peer_bytes(tiling.blocks, tiling.tile_packs);
  return KASSAY_OK;
}

kassay_status run(const kassay_call* call) {
  const Tiling tiling = tiling_of(call);
  if (const kassay_status status = check_call(call); status != KASSAY_OK || tiling.packs == 0) return status;
  return dispatch<F16, Bf16, float>(call, tensor(call, "x").dtype, [&]<class T>(T) {
    return launch(call, all_reduce<T>, tiling.blocks, kThreads, 0, Group(call, tiling.tile_packs), tiling,
                  PackedRows(view<const T, 2>(call, "x")), PackedRows(view<T, 2>(call, "y")));
  });
}

const Registration kAllReduce({.op = "all_reduce",
                               .run = run,
                               .plan = plan,
                               .convention = "rank-order",
                               .flags = KASSAY_MAY_ALIAS | KASSAY_CAPTURABLE});

}  // namespace
}  // namespace kassay::kernels::allreduce
