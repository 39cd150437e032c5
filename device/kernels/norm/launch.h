// The kernels of every norm op: v is x, or x + residual, and each team of threads takes one row or head.
#pragma once

#include <bit>

#include "kassay/device/kernels/any_matrix.h"
#include "kassay/device/kernels/norm/row.h"

namespace kassay::kernels::norm {

template <class T>
struct Rows {
  View<const T, 2> x, residual;
  View<T, 2> residual_out;
  std::uint32_t count;  // rows times heads
  std::uint32_t heads;
  int weight_per_head;  // 0 if the heads share one
  int team_size;
  int team_bits;  // of threadIdx.x that number a team's members
  std::uint32_t teams_per_block;
  std::uint32_t rows_ahead;  // for the prefetch

  [[nodiscard]] __device__ std::uint32_t own_run() const {
    return blockIdx.x * teams_per_block + (threadIdx.x >> team_bits);
  }
  [[nodiscard]] __device__ Team own_team() const {
    return {team_size, static_cast<int>(threadIdx.x & ((1U << team_bits) - 1)), own_run() < count};
  }
  [[nodiscard]] __device__ Place own_place(int width) const {
    const std::uint32_t run = lesser(own_run(), count - 1);
    if (heads == 1) return {run};
    const auto head = static_cast<int>(run % heads);
    return {run / heads, head * width, head * weight_per_head};
  }
  // With two reductions a block is loading for too little of its life to keep memory busy. Not for heads.
  __device__ void prefetch_later_row(Place place, int width) const {
    if (place.row + rows_ahead >= count) return;
    const int column = own_team().member * kPacksPerThread * kPackSize<T>;
    if (column < width) prefetch(x.at(place.row + rows_ahead) + column);
  }
};

template <class T, class W, bool kQuantised, bool kAdds>
__global__ void __launch_bounds__(kLargestTeam) aligned_rows(Rows<T> rows, Steps<T> steps) {
  constexpr int N = kPackSize<T>;
  // Known here, these take no code and no registers.
  steps.bias = {};
  if (kQuantised || kAdds) rows.heads = 1;

  const Place place = rows.own_place(steps.n);
  if (kQuantised && !kAdds) rows.prefetch_later_row(place, steps.n);
  normalise_in_registers<kQuantised, W>(
      steps, rows.own_team(), place,
      [&](int at) {
        Pack<float, N> v = to_float(load_pack<N>(place.in(rows.x, at)));
        if constexpr (kAdds) detail::update(v, to_float(load_pack<N>(place.in(rows.residual, at))), Sum{});
        return v;
      },
      [&](int at, const Pack<float, N>& v) {
        if (kAdds) store_pack(place.in(rows.residual_out, at), from_float<T>(v));
      });
}

template <class T, bool kQuantised>
__global__ void __launch_bounds__(kLargestTeam) any_rows(Rows<T> rows, Steps<T> steps) {
  constexpr int N = kPackSize<T>;
  const Place place = rows.own_place(steps.n);
  const bool adds = rows.residual.data != nullptr;
  normalise_in_passes<kQuantised>(
      steps, rows.own_team(), place,
      [&](int at, int count) {
        Pack<float, N> v = to_float(load_pack<N>(place.in(rows.x, at), count));
        if (adds) detail::update(v, to_float(load_pack<N>(place.in(rows.residual, at), count)), Sum{});
        return v;
      },
      [&](int at, const Pack<float, N>& v, int count) {
        if (adds) store_pack(place.in(rows.residual_out, at), from_float<T>(v), count);
      });
}

template <class T, class W, bool kQuantised>
auto aligned_kernel(bool adds) {
  return adds ? aligned_rows<T, W, kQuantised, true> : aligned_rows<T, W, kQuantised, false>;
}

// The scales are stored one by one, so their layout is free.
inline bool moves_in_packs(const kassay_tensor& t) { return std::strcmp(t.name, "yscale") != 0; }

// Gives start(rows, blocks, threads), with a team for each run of `width` columns of x.
template <class T, class Start>
kassay_status for_rows(const kassay_call* call, int width, Start start) {
  for (int i = 0; i < call->input_count + call->output_count; ++i) {
    const kassay_tensor& t = call->tensors[i];
    if (moves_in_packs(t) && !has_unit_inner_stride(t)) return decline(call, "an inner stride is not 1");
  }
  const kassay_tensor& x = tensor(call, "x");
  const std::int64_t heads = x.shape[1] / width, count = x.shape[0] * heads;
  if (count == 0) return KASSAY_OK;
  if (count > INT32_MAX) return decline(call, "there are 2^31 or more rows or heads");

  // Small teams share a block, of as many whole waves as there is work for.
  const int team = team_size<T>(width);
  const std::int64_t block =
      team > kWaveSize ? team : lesser(ceil_div(count * team, kWaveSize) * kWaveSize, 128);
  const kassay_tensor* weight = kassay_find_tensor(call, "weight");
  const Rows<T> rows{.x = view<const T, 2>(call, "x"),
                     .residual = view<const T, 2>(call, "residual"),
                     .residual_out = view<T, 2>(call, "residual_out"),
                     .count = static_cast<std::uint32_t>(count),
                     .heads = static_cast<std::uint32_t>(heads),
                     .weight_per_head = weight == nullptr || weight->shape[0] == width ? 0 : width,
                     .team_size = team,
                     .team_bits = static_cast<int>(std::bit_width(static_cast<unsigned>(team - 1))),
                     .teams_per_block = static_cast<std::uint32_t>(block / team),
                     .rows_ahead = static_cast<std::uint32_t>(multiprocessor_count() * kLargestTeam / team)};
  return start(rows, ceil_div(count, block / team), block);
}

// A row, or a head.
inline int width_of(const kassay_call* call) {
  if (kassay_find_parameter(call, "head_dim") != nullptr)
    return static_cast<int>(parameter(call, "head_dim"));
  return static_cast<int>(tensor(call, "x").shape[1]);
}

// Whether a team can hold a run of `width` columns, and move every tensor in aligned packs.
template <class T>
bool fits_registers(const kassay_call* call, int width) {
  constexpr int N = kPackSize<T>;
  bool fits = width % N == 0 && width <= kLargestTeam * kPacksPerThread * N;
  for (int i = 0; i < call->input_count + call->output_count; ++i) {
    const kassay_tensor& t = call->tensors[i];
    if (moves_in_packs(t)) fits = fits && has_aligned_runs(call, t.name, N);
  }
  return fits;
}

template <class T, bool kQuantised>
kassay_status launch_rows(const kassay_call* call) {
  const int width = width_of(call);
  const Steps<T> steps = steps_of<T>(call, width);
  const bool has_weight = steps.weight.data != nullptr;
  const bool is_plain =
      fits_registers<T>(call, width) && (has_weight || !kQuantised) && steps.xscale.dtype == KASSAY_F32;
  const bool adds = kassay_find_tensor(call, "residual") != nullptr;
  const auto kernel = !is_plain                          ? any_rows<T, kQuantised>
                      : steps.weight.dtype == KASSAY_F32 ? aligned_kernel<T, float, kQuantised>(adds)
                                                         : aligned_kernel<T, T, kQuantised>(adds);
  return for_rows<T>(call, width, [&](const Rows<T>& rows, std::int64_t blocks, std::int64_t threads) {
    return launch(call, kernel, blocks, threads, 0, rows, steps);
  });
}

inline kassay_kernel norm_kernel(const char* op, kassay_status (*run)(const kassay_call*),
                                 std::uint32_t forms) {
  return {.op = op,
          .run = run,
          .convention = "round-once",
          .flags = KASSAY_MAY_ALIAS | KASSAY_CAPTURABLE | forms};
}

}  // namespace kassay::kernels::norm
