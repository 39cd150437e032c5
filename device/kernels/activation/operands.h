// Activations whose operands lie anywhere and whose dtypes differ. Each thread takes one pack of the output.
#pragma once

#include "kassay/device/kernels/any_matrix.h"

namespace kassay::kernels {

// Without a gate, x is the first and the second is absent.
struct Halves {
  AnyMatrix gate, up;
  std::int64_t up_column;  // where `up` starts in its rows
};

inline Halves halves_of(const kassay_call* call, bool gated) {
  if (kassay_find_tensor(call, "gate") != nullptr)
    return {any_matrix(call, "gate"), any_matrix(call, "up"), 0};
  const AnyMatrix x = any_matrix(call, "x");
  return {x, gated ? x : AnyMatrix{}, tensor(call, "y").shape[1]};
}

inline constexpr int kOperandPack = 8;
inline constexpr int kOperandThreads = 128;

// Under launch_over_rows. It may lie past the last row.
__device__ __forceinline__ std::int64_t row_in_grid() {
  return (std::int64_t{blockIdx.z} * gridDim.y + blockIdx.y) * blockDim.y + threadIdx.y;
}

struct PackPlace {
  std::int64_t row, column;
  int count;  // 0 for a thread with no work
};

struct PackGrid {
  std::int64_t m, n;

  [[nodiscard]] __device__ PackPlace own_place() const {
    const std::int64_t row = row_in_grid();
    const std::int64_t column = (std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * kOperandPack;
    return {row, column, row < m && column < n ? static_cast<int>(lesser(n - column, kOperandPack)) : 0};
  }
};

// A block takes as many rows as its threads have left over. `threads_for_row` is at least 1.
template <class Kernel, class... Arguments>
kassay_status launch_over_rows(const kassay_call* call, Kernel kernel, int threads, std::int64_t m,
                               std::int64_t threads_for_row, Arguments... arguments) {
  int columns = 1;
  while (columns < lesser(threads_for_row, threads)) columns *= 2;
  const std::int64_t rows = lesser(threads / columns, m);
  const std::int64_t row_groups = ceil_div(m, rows);
  const std::int64_t layers = ceil_div(row_groups, 65535);  // The limit of gridDim.y.
  return launch(call, kernel, {ceil_div(threads_for_row, columns), ceil_div(row_groups, layers), layers},
                {columns, rows}, 0, arguments...);
}

// The kernel takes a PackGrid of y before the arguments.
template <class Kernel, class... Arguments>
kassay_status launch_over_packs(const kassay_call* call, Kernel kernel, Arguments... arguments) {
  const PackGrid grid{tensor(call, "y").shape[0], tensor(call, "y").shape[1]};
  if (grid.m == 0 || grid.n == 0) return KASSAY_OK;
  return launch_over_rows(call, kernel, kOperandThreads, grid.m, ceil_div(grid.n, kOperandPack), grid,
                          arguments...);
}

// store(row, column, values, count) is the output's.
template <class Function, class Output>
__global__ void __launch_bounds__(kOperandThreads) activate_any_form(PackGrid grid, Halves halves, Output y) {
  const PackPlace at = grid.own_place();
  if (at.count == 0) return;
  Pack<float, kOperandPack> values = halves.gate.load<kOperandPack>(at.row, at.column, at.count);
  const bool gated = halves.up.data != nullptr;
  Pack<float, kOperandPack> up{};
  if (gated) up = halves.up.load<kOperandPack>(at.row, halves.up_column + at.column, at.count);
#pragma unroll
  for (int i = 0; i < kOperandPack; ++i) values.x[i] = Function{}(values.x[i]) * (gated ? up.x[i] : 1.0F);
  y.store(at.row, at.column, values, at.count);
}

}  // namespace kassay::kernels
