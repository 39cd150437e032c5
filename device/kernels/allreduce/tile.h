// The all-reduce of one tile: a run of 16-byte packs that one block of each rank sums with the others.
//
// In one shot every rank sums the whole tile. In two shots each sums a share, and then collects the other
// shares: a second step, but 2/W of the traffic. Both add in fp32 from rank 0 up, so the bits do not depend
// on the size.
#pragma once

#include "kassay/device/kernels/allreduce/exchange.h"

namespace kassay::kernels::allreduce {

// Small on the emulator, so that small cases have several tiles and take two shots too.
inline constexpr std::int64_t kMostTilePacks = kEmulated ? 512 : 16384;
inline constexpr std::int64_t kLeastTwoShotPacks = kEmulated ? 512 : 16384;

// A matrix as a list of packs. Each row begins a new one.
template <class T>
struct PackedRows {
  __host__ __device__ explicit PackedRows(View<T, 2> matrix)
      : rows(matrix), row_packs(ceil_div(matrix.shape[1], kPackSize<T>)) {}

  [[nodiscard]] __device__ auto load(std::int64_t pack) const {
    const std::int64_t column = pack % row_packs * kPackSize<T>;
    return load_pack<kPackSize<T>>(rows.at(pack / row_packs) + column, rows.shape[1] - column);
  }
  template <class Values>
  __device__ void store(std::int64_t pack, const Values& values) const {
    const std::int64_t column = pack % row_packs * kPackSize<T>;
    store_pack(rows.at(pack / row_packs) + column, values, rows.shape[1] - column);
  }

  View<T, 2> rows;
  std::int64_t row_packs;
};

// How a message is dealt out. It follows from the shape alone, so the ranks agree on it.
struct Tiling {
  // A tile is a multiple of `granule` packs.
  Tiling(const kassay_call* call, std::int64_t message_packs, std::int64_t granule)
      : packs(message_packs),
        tile_packs(granule *
                   ceil_div(lesser(greater(ceil_div(packs, most_blocks(call)), 1), kMostTilePacks), granule)),
        blocks(lesser(ceil_div(packs, tile_packs), most_blocks(call))),
        two_shot(call->world > 2 && packs >= kLeastTwoShotPacks) {}

  std::int64_t packs, tile_packs, blocks;
  bool two_shot;
};

// Calls visit(first pack, count) for each of this block's tiles.
template <class Visit>
__device__ __forceinline__ void for_each_tile(const Tiling& tiling, Visit visit) {
  for (std::int64_t first = blockIdx.x * tiling.tile_packs; first < tiling.packs;
       first += gridDim.x * tiling.tile_packs) {
    visit(first, static_cast<int>(lesser(tiling.tile_packs, tiling.packs - first)));
  }
}

// store(i, load(i)) for i below `count`, with several loads in flight in each thread.
template <class Load, class Store>
__device__ __forceinline__ void move_packs(int count, Load load, Store store) {
  constexpr int kInFlight = 4;
  for (int first = static_cast<int>(threadIdx.x); first < count; first += kInFlight * kThreads) {
    decltype(load(0)) packs[kInFlight] = {};
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (first + k * kThreads < count) packs[k] = load(first + k * kThreads);
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (first + k * kThreads < count) store(first + k * kThreads, packs[k]);
    }
  }
}

template <class T>
__device__ __forceinline__ Pack<T> sum_over_ranks(const Exchange<T>& exchange, int i) {
  Pack<T> terms[KASSAY_MAX_RANKS] = {};
#pragma unroll
  for (int rank = 0; rank < KASSAY_MAX_RANKS; ++rank) {
    if (rank < exchange.world()) terms[rank] = exchange.receive(rank, i);
  }
  auto sum = to_float(terms[0]);
#pragma unroll
  for (int rank = 1; rank < KASSAY_MAX_RANKS; ++rank) {
    if (rank >= exchange.world()) continue;
    const auto term = to_float(terms[rank]);
#pragma unroll
    for (int k = 0; k < kPackSize<T>; ++k) sum.x[k] += term.x[k];
  }
  return from_float<T>(sum);
}

// Calls store(i, sum) for each of the `count` packs of x from `first` on, after all of them have been read.
template <class T, class Store>
__device__ __forceinline__ void reduce_tile(Exchange<T>& exchange, const PackedRows<const T>& x,
                                            std::int64_t first, int count, bool two_shot, Store store) {
  const auto send = [&](int i, const Pack<T>& pack) { exchange.send(i, pack); };
  move_packs(
      count, [&](int i) { return x.load(first + i); }, send);
  exchange.step();
  if (!two_shot) {
    for (int i = static_cast<int>(threadIdx.x); i < count; i += kThreads)
      store(i, sum_over_ranks(exchange, i));
    return;
  }
  const int share = ceil_div(count, exchange.world());
  const int end = lesser((exchange.rank() + 1) * share, count);
  for (int i = exchange.rank() * share + static_cast<int>(threadIdx.x); i < end; i += kThreads) {
    send(i, sum_over_ranks(exchange, i));
  }
  exchange.step();
  move_packs(
      count, [&](int i) { return exchange.receive(i / share, i); }, store);
}

// The packs of a row of x.
inline std::int64_t row_packs(const kassay_call* call) {
  const kassay_tensor& x = tensor(call, "x");
  return ceil_div(x.shape[1], x.dtype == KASSAY_F32 ? kPackSize<float> : kPackSize<F16>);
}

// Declines what no kernel of this family takes.
inline kassay_status check_call(const kassay_call* call) {
  for (int i = 0; i < call->input_count + call->output_count; ++i) {
    const kassay_tensor& t = call->tensors[i];
    const bool moves_in_packs = std::strcmp(t.name, "yscale") != 0;
    if (moves_in_packs && !has_unit_inner_stride(t)) return decline(call, "an inner stride is not 1");
  }
  return call->peers[0] == nullptr ? decline(call, "the ranks share no memory") : KASSAY_OK;
}

}  // namespace kassay::kernels::allreduce
