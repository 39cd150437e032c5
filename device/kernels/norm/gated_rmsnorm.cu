// y = x · g · rsqrt(mean(v²) + eps) · weight in each group, where g is silu(z) or sigmoid(z). v is x · g, or
// x if the norm comes first: the two orders differ in nothing else.
#include "kassay/device/kernels/activation/functions.h"
#include "kassay/device/kernels/norm/held_row.h"

namespace kassay::kernels::norm {
namespace {

template <class T>
struct Gate {
  View<const T, 2> z;
  bool is_sigmoid, follows_norm;

  __device__ float operator()(T stored) const {
    const float value = to_float(stored);
    return times_sigmoid(is_sigmoid ? 1.0F : value, value * -kLog2E);
  }
};

template <class T>
struct GatedPacks {
  Pack<T> x, z;
};

template <int N>
struct GatedValues {
  Pack<float, N> product;  // x · g
  float squares;           // of v
};

template <class T, bool kHeld>
__global__ void __launch_bounds__(kLargestTeam)
    gated_rmsnorm(Rows<T> rows, Steps<T> steps, Gate<T> gate, AnyMatrix y) {
  constexpr int N = kPackSize<T>;
  const Team team = rows.own_team();
  const Place place = rows.own_place(steps.n);
  const auto load = [&](int at, auto count) {
    return GatedPacks<T>{load_pack<N>(place.in(rows.x, at), count),
                         load_pack<N>(place.in(gate.z, at), count)};
  };
  const auto convert = [&](const GatedPacks<T>& packs) {
    GatedValues<N> values{};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float x = to_float(packs.x.x[i]);
      values.product.x[i] = x * gate(packs.z.x[i]);
      const float v = gate.follows_norm ? x : values.product.x[i];
      values.squares = fmaf(v, v, values.squares);
    }
    return values;
  };
  const auto row = row_of<T, kHeld>(team, steps.n, load, convert);

  float squares = 0;
  row.for_each([&](int, auto, const GatedValues<N>& values) { squares += values.squares; });
  const float r = rsqrtf(fmaf(team.sum(squares), steps.inverse_n, steps.eps));

  row.for_each([&](int at, auto count, const GatedValues<N>& values) {
    Pack<float, N> result = columns_or<N>(1, steps.weight, place.first_weight + at, count);
#pragma unroll
    for (int i = 0; i < N; ++i) result.x[i] *= values.product.x[i] * r;
    y.store_as<T>(place.row, place.first_column + at, result, count);
  });
}

kassay_status run_gated(const kassay_call* call) {
  const kassay_tensor& x = tensor(call, "x");
  if (x.dtype != tensor(call, "z").dtype) return decline(call, "x and z differ in dtype");
  const auto group = static_cast<int>(parameter(call, "group"));
  const int width = group > 0 ? group : static_cast<int>(x.shape[1]);
  return dispatch<F16, Bf16, float>(call, x.dtype, [&]<class T>(T) {
    const Gate<T> gate{view<const T, 2>(call, "z"), parameter_is(call, "activation", "sigmoid"),
                       parameter(call, "norm_before_gate") != 0};
    return for_rows<T>(call, width, [&](const Rows<T>& rows, std::int64_t blocks, std::int64_t threads) {
      const auto kernel = fits_registers<T>(call, width) ? gated_rmsnorm<T, true> : gated_rmsnorm<T, false>;
      return launch(call, kernel, blocks, threads, 0, rows, steps_of<T>(call, width), gate,
                    any_matrix(call, "y"));
    });
  });
}

const Registration kGatedNorm(norm_kernel("gated_rmsnorm", run_gated, KASSAY_F32_INPUT | KASSAY_NO_WEIGHT));

}  // namespace
}  // namespace kassay::kernels::norm
