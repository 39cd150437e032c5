// out = Σ softmax(split_lse) · split_out. Each thread has a few columns of one row, and works out the row's
// weights for itself: they are a few cached loads, and no barrier is needed.
#include "kassay/device/kernels/mla/results.h"

namespace kassay::kernels::mla {
namespace {

constexpr int kThreads = 256;
constexpr int kColumns = 8;

struct Merge {
  Results from, to;
  View<const std::int32_t, 1> valid_splits;  // Its data may be null.
};

__global__ void __launch_bounds__(kThreads) merge_splits(Merge merge, unsigned packs) {
  const Results& from = merge.from;
  const Results& to = merge.to;
  const std::int64_t heads = from.out.shape[2];
  const std::int64_t thread = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const std::int64_t row = thread / packs, column = thread % packs * kColumns;
  const std::int64_t token = row / heads, head = row % heads;
  if (token >= from.out.shape[0]) return;
  const int splits =
      merge.valid_splits.data != nullptr ? *merge.valid_splits.at(token) : int(from.out.shape[1]);
  const auto lse_of = [&](int split) {
    const float lse = *from.lse.at(token, split, head);
    return lse == from.empty_lse ? -INFINITY : lse;
  };

  float top = -INFINITY;
#pragma unroll 4
  for (int split = 0; split < splits; ++split) top = fmaxf(top, lse_of(split));

  const float to_log2 = 1.0F / from.per_log2;
  const std::int64_t count = from.out.shape[3] - column;
  float total = 0;
  Pack<float, kColumns> sum{};
#pragma unroll 4
  for (int split = 0; split < splits; ++split) {
    const auto values =
        load_floats<kColumns>(from.dtype, from.out.data, from.out.offset(token, split, head, column), count);
    const float lse = lse_of(split);
    if (lse == -INFINITY) continue;  // Its values may be NaN.
    const float weight = fast_exp2((lse - top) * to_log2);
    total += weight;
#pragma unroll
    for (int i = 0; i < kColumns; ++i) sum.x[i] = fmaf(weight, values.x[i], sum.x[i]);
  }

  const float reciprocal = total == 0 ? 0.0F : 1.0F / total;
  for (float& value : sum.x) value *= reciprocal;
  store_floats(to.dtype, to.out.data, to.out.offset(token, 0, head, column), sum, count);
  if (column == 0 && to.lse.data != nullptr) {
    *to.lse.at(token, 0, head) = total == 0 ? to.empty_lse : fmaf(top, to_log2, log2f(total)) * to.per_log2;
  }
}

kassay_status run(const kassay_call* call) {
  if (!has_unit_inner_stride(tensor(call, "split_out")) || !has_unit_inner_stride(tensor(call, "out"))) {
    return decline(call, "the inner stride is not 1");
  }
  const Merge merge{split_results(call, "split_lse_base"), final_results(call),
                    view<const std::int32_t, 1>(call, "valid_splits")};
  const auto& shape = merge.from.out.shape;
  const std::int64_t rows = shape[0] * shape[2], packs = greater(ceil_div(shape[3], kColumns), 1);
  if (rows == 0) return KASSAY_OK;
  return launch(call, merge_splits, ceil_div(rows * packs, kThreads), kThreads, 0, merge, unsigned(packs));
}

const Registration kMerge(
    {.op = "mla_merge", .run = run, .convention = "round-once", .flags = KASSAY_CAPTURABLE});

}  // namespace
}  // namespace kassay::kernels::mla
