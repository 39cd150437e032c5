// out = (w_a·out_a + w_b·out_b) / (w_a + w_b), with w = exp(lse - max lse). Sixteen lanes share a row.
#include <initializer_list>

#include "kassay/device/kernels/attention/layout.h"

namespace kassay::kernels::attention {
namespace {

constexpr int kMergeThreads = 256, kMergeLanes = 16, kMergeColumns = 8;

struct Part {
  View<void, 3> out;
  kassay_dtype dtype;
  View<float, 2> lse;  // The result's data may be null.
  float empty_lse;
};

__global__ void __launch_bounds__(kMergeThreads) merge_two(Part a, Part b, Part to, float per_log2) {
  const std::int64_t row = (std::int64_t{blockIdx.x} * kMergeThreads + threadIdx.x) / kMergeLanes;
  const std::int64_t token = row / to.out.shape[1], head = row % to.out.shape[1], width = to.out.shape[2];
  const bool has_row = token < to.out.shape[0];
  const auto lse_of = [&](const Part& part) {
    const float lse = has_row ? *part.lse.at(token, head) : -INFINITY;
    return lse == part.empty_lse ? -INFINITY : lse;
  };
  const float lse_a = lse_of(a), lse_b = lse_of(b);
  sync_wave();  // In place, every lane must have lse_a before one overwrites it.
  if (!has_row) return;

  const float top = fmaxf(lse_a, lse_b), base = base_of(top), to_log2 = 1.0F / per_log2;
  const float weight_a = fast_exp2((lse_a - base) * to_log2), weight_b = fast_exp2((lse_b - base) * to_log2);
  const float total = weight_a + weight_b, reciprocal = total == 0 ? 0.0F : 1.0F / total;
  const int lane = int(threadIdx.x) % kMergeLanes;
  for (std::int64_t column = lane * kMergeColumns; column < width; column += kMergeLanes * kMergeColumns) {
    // The values of an empty part may be NaN, so none are read.
    const auto values_of = [&](const Part& part, float lse) {
      return load_floats<kMergeColumns>(part.dtype, part.out.data, part.out.offset(token, head, column),
                                        lse == -INFINITY ? 0 : width - column);
    };
    Pack<float, kMergeColumns> sum = values_of(a, lse_a);
    const Pack<float, kMergeColumns> other = values_of(b, lse_b);
#pragma unroll
    for (int i = 0; i < kMergeColumns; ++i)
      sum.x[i] = fmaf(weight_a, sum.x[i], weight_b * other.x[i]) * reciprocal;
    store_floats(to.dtype, to.out.data, to.out.offset(token, head, column), sum, width - column);
  }
  if (lane == 0 && to.lse.data != nullptr)
    *to.lse.at(token, head) = total == 0 ? to.empty_lse : fmaf(log2f(total), per_log2, top);
}

kassay_status run_merge(const kassay_call* call) {
  for (const char* name : {"out_a", "out_b", "out"}) {
    if (!has_unit_inner_stride(tensor(call, name))) return decline(call, "the inner stride is not 1");
  }
  const auto part = [&](const char* out, const char* lse, const char* mark) {
    return Part{view<void, 3>(call, out), tensor(call, out).dtype, view<float, 2>(call, lse),
                empty_mark(call, mark)};
  };
  const Part to = part("out", "lse", "empty_row");
  const std::int64_t rows = to.out.shape[0] * to.out.shape[1];
  if (rows == 0) return KASSAY_OK;
  return launch(call, merge_two, ceil_div(rows * kMergeLanes, kMergeThreads), kMergeThreads, 0,
                part("out_a", "lse_a", "empty_split"), part("out_b", "lse_b", "empty_split"), to,
                per_log2(call));
}

const Registration kMergeTwo({.op = "attention_merge",
                              .run = run_merge,
                              .convention = "round-once",
                              .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS});

}  // namespace
}  // namespace kassay::kernels::attention
