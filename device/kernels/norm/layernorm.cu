// y = (x - mean) · rsqrt(variance + eps) · weight + bias. The variance takes a second pass, so it does not
// cancel.
#include "kassay/device/kernels/norm/held_row.h"

namespace kassay::kernels::norm {
namespace {

template <class T, bool kHeld>
__global__ void __launch_bounds__(kLargestTeam) layernorm(Rows<T> rows, Steps<T> steps, AnyMatrix y) {
  constexpr int N = kPackSize<T>;
  rows.heads = 1;  // Known here, it takes no code.
  const Team team = rows.own_team();
  const Place place = rows.own_place(steps.n);
  if (kHeld) rows.prefetch_later_row(place, steps.n);
  const auto load = [&](int at, auto count) { return load_pack<N>(place.in(rows.x, at), count); };
  const auto convert = [](const Pack<T, N>& x) { return to_float(x); };
  const auto row = row_of<T, kHeld>(team, steps.n, load, convert);

  float sum = 0;
  row.for_each([&](int, auto, const Pack<float, N>& x) {
    float of_pack = 0;
#pragma unroll
    for (const float value : x.x) of_pack += value;
    sum += of_pack;
  });
  const float mean = team.sum(sum) * steps.inverse_n;

  float squares = 0;
  row.for_each([&](int, auto count, const Pack<float, N>& x) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float d = i < count ? x.x[i] - mean : 0.0F;
      squares = fmaf(d, d, squares);
    }
  });
  const float r = rsqrtf(fmaf(team.sum(squares), steps.inverse_n, steps.eps));

  row.for_each([&](int at, auto count, const Pack<float, N>& x) {
    const Pack<float, N> weight = columns_or<N>(1, steps.weight, at, count);
    Pack<float, N> result = columns_or<N>(0, steps.bias, at, count);
#pragma unroll
    for (int i = 0; i < N; ++i) result.x[i] = fmaf((x.x[i] - mean) * r, weight.x[i], result.x[i]);
    y.store_as<T>(place.row, at, result, count);
  });
}

kassay_status run_layernorm(const kassay_call* call) {
  return dispatch<F16, Bf16, float>(call, tensor(call, "x").dtype, [&]<class T>(T) {
    const auto n = static_cast<int>(tensor(call, "x").shape[1]);
    return for_rows<T>(call, n, [&](const Rows<T>& rows, std::int64_t blocks, std::int64_t threads) {
      const auto kernel = fits_registers<T>(call, n) ? layernorm<T, true> : layernorm<T, false>;
      return launch(call, kernel, blocks, threads, 0, rows, steps_of<T>(call, n), any_matrix(call, "y"));
    });
  });
}

const Registration kLayerNorm(norm_kernel("layernorm", run_layernorm, KASSAY_F32_INPUT));

}  // namespace
}  // namespace kassay::kernels::norm
