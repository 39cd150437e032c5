// Where attention results go, or come from: the final outputs, or one partial result for each split.
#pragma once

#include "kassay/device/kernels/mla/divisor.h"

namespace kassay::kernels::mla {

struct Results {
  View<void, 4> out;  // [tokens, splits, heads, columns]
  kassay_dtype dtype;
  View<float, 3> lse;  // Its data may be null.
  float per_log2;      // 1 in base 2, and ln 2 in base e
  float empty_lse;
};

inline float per_log2(const kassay_call* call, const char* base) {
  return parameter_is(call, base, "2") ? 1.0F : kLn2;
}

// "unwritten" allows anything, so -Inf serves for it too.
inline float empty_mark(const kassay_call* call, const char* mark) {
  return parameter_is(call, mark, "inf") ? INFINITY : -INFINITY;
}

// `out` and `lse`, as a single split.
inline Results final_results(const kassay_call* call) {
  const auto out = view<void, 3>(call, "out");
  const auto lse = view<float, 2>(call, "lse");
  return {{out.data, {out.shape[0], 1, out.shape[1], out.shape[2]}, {out.stride[0], 0, out.stride[1], 1}},
          tensor(call, "out").dtype,
          {lse.data, {lse.shape[0], 1, lse.shape[1]}, {lse.stride[0], 0, lse.stride[1]}},
          per_log2(call, "lse_base"),
          empty_mark(call, "empty_row")};
}

// `split_out` and `split_lse`. `base` names the parameter that gives the LSE's base.
inline Results split_results(const kassay_call* call, const char* base) {
  return {view<void, 4>(call, "split_out"), tensor(call, "split_out").dtype,
          view<float, 3>(call, "split_lse"), per_log2(call, base), empty_mark(call, "empty_split")};
}

// Dense f32 results for some of a unit's keys (schedule.h), with LSEs in base 2. A block's slot is its own
// number if it continues a unit, and that plus the number of blocks if it opens one.
struct Partials {
  static constexpr int kColumns = 4;  // `width` is a multiple of this.
  float *values, *lses;
  int rows, width;  // of a slot

  __device__ int row(int slot, int index) const { return slot * rows + index; }
};

// The unit that a block continues. It has no rows if there is none.
struct alignas(16) Cut {
  int first_row, rows;
  int piece, pieces;
};

struct Join {
  const Cut* cuts;  // for each block
  int lanes;
  Divisor heads;
  Partials partials;
  Results to;
};

// The grid has a column for each block that attended, of any height.
kassay_status launch_join(const kassay_call* call, const Join& join, Extent grid);

}  // namespace kassay::kernels::mla
