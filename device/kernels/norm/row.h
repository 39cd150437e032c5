// RMSNorm of one row, with or without quantisation, for any source of the row:
//   y = v · rsqrt(mean(v²) + eps) · (weight + weight_offset) + bias
//   z = y · xscale, yscale = max(max|z| / qmax, scale_floor), q = z / yscale
// All in fp32, with one rounding at each store.
#pragma once

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels::norm {

// A dense vector of T or f32. Null data means that it is absent.
struct Columns {
  const void* data;
  kassay_dtype dtype;
};

inline Columns columns(const kassay_call* call, const char* name) {
  const kassay_tensor* found = kassay_find_tensor(call, name);
  return found == nullptr ? Columns{} : Columns{found->data, found->dtype};
}

// What all rows share.
template <class T>
struct Steps {
  int n;
  Columns weight, bias, xscale;
  float inverse_n, eps, weight_offset, inverse_qmax, scale_floor;
  View<T, 2> y;  // With quantisation it may be absent.
  View<std::uint8_t, 2> q;
  View<void, 1> yscale;
  kassay_dtype q_dtype, yscale_dtype;
  bool y_after_xscale;
};

// From the call's tensors and parameters of those names; what it lacks is neutral.
template <class T>
Steps<T> steps_of(const kassay_call* call, std::int64_t n) {
  const auto number = [call](const char* name, double neutral) {
    return kassay_find_parameter(call, name) == nullptr ? neutral : parameter(call, name);
  };
  const bool has_weight =
      kassay_find_tensor(call, "weight") != nullptr;  // Without one, the offset is the gain.
  return {.n = static_cast<int>(n),
          .weight = columns(call, "weight"),
          .bias = columns(call, "bias"),
          .xscale = columns(call, "xscale"),
          .inverse_n = 1.0F / static_cast<float>(n),
          .eps = static_cast<float>(parameter(call, "eps")),
          .weight_offset = has_weight ? static_cast<float>(number("weight_offset", 0)) : 1.0F,
          .inverse_qmax = static_cast<float>(1 / number("qmax", 1)),
          .scale_floor = static_cast<float>(number("scale_floor", 0)),
          .y = view<T, 2>(call, "y"),
          .q = view<std::uint8_t, 2>(call, "q"),
          .yscale = view<void, 1>(call, "yscale"),
          .q_dtype = columns(call, "q").dtype,
          .yscale_dtype = columns(call, "yscale").dtype,
          .y_after_xscale = number("y_after_xscale", 0) != 0};
}

// Where a row lies in its tensors. Addresses are formed as they are needed: held, they would spill.
struct Place {
  std::uint32_t row;
  int first_column = 0;
  int first_weight = 0;

  template <class T>
  __device__ T* in(const View<T, 2>& tensor, int column) const {
    return tensor.at(row) + (first_column + column);
  }
};

// The threads that share a row: a power of two up to a wave, or the whole block.
struct Team {
  int size;
  int member;
  bool has_row = true;  // A team without a row still takes part in the reductions, but stores nothing.

  __device__ float sum(float x) const { return size > kWaveSize ? block_sum(x) : wave_sum(x, size); }
  __device__ float max(float x) const { return size > kWaveSize ? block_max(x) : wave_max(x, size); }
};

inline constexpr int kPacksPerThread = 4;
// As a launch bound, it leaves each thread 80 registers on sm_90: 64 would spill.
inline constexpr int kLargestTeam = 1024;

// The team that holds `n` elements of T in kPacksPerThread packs a thread, or else the largest.
template <class T>
int team_size(std::int64_t n) {
  const std::int64_t threads = ceil_div(n, kPacksPerThread * kPackSize<T>);
  if (threads > kWaveSize)
    return static_cast<int>(lesser(ceil_div(threads, kWaveSize) * kWaveSize, kLargestTeam));
  int size = 1;
  while (size < threads) size *= 2;
  return size;
}

namespace detail {

template <int N>
__device__ __forceinline__ float sum_of_squares(const Pack<float, N>& v) {
  float sum = 0;
#pragma unroll
  for (const float x : v.x) sum = fmaf(x, x, sum);
  return sum;
}

template <int N>
__device__ __forceinline__ float largest_magnitude(const Pack<float, N>& z) {
  float largest = 0;
#pragma unroll
  for (const float x : z.x) largest = Max{}(largest, fabsf(x));
  return largest;
}

// a = combine(a, b) for each element.
template <int N, class Combine>
__device__ __forceinline__ void update(Pack<float, N>& a, const Pack<float, N>& b, Combine combine) {
#pragma unroll
  for (int i = 0; i < N; ++i) a.x[i] = combine(a.x[i], b.x[i]);
}

// The same for a thread's packs, with b in memory.
template <class B, int N, class Combine>
__device__ __forceinline__ void update_all(Pack<float, N> (&a)[kPacksPerThread], const B* b,
                                           const int (&column)[kPacksPerThread], Combine combine) {
#pragma unroll
  for (int k = 0; k < kPacksPerThread; ++k) update(a[k], to_float(load_pack<N>(b + column[k])), combine);
}

// Stores the row's scale, and gives the factor that makes codes. A row with no usable scale gets zeros.
template <class T>
__device__ __forceinline__ float store_scale(const Steps<T>& steps, Team team, Place place, float largest) {
  const float scale = Max{}(largest * steps.inverse_qmax, steps.scale_floor);
  if (team.has_row && team.member == 0)
    store_float(steps.yscale_dtype, steps.yscale.data, steps.yscale.offset(place.row), scale);
  return scale < 0x1p-126F ? 0.0F : fast_rcp(scale);
}

template <class T, int N>
__device__ __forceinline__ Pack<std::uint8_t, N> codes(const Steps<T>& steps, Pack<float, N> z,
                                                       float factor) {
#pragma unroll
  for (float& x : z.x) x *= factor;
  return quantize(steps.q_dtype, z);
}

}  // namespace detail

// Reads the row once and keeps it in registers. Every pointer must be aligned to its pack, and n must be a
// multiple of kPackSize<T> that the team can hold. weight and bias are of type W, and xscale is f32: a test
// of their dtypes here would make the compiler spill. With quantisation there must be a weight.
// load(column) gives a Pack<float, kPackSize<T>> of v. keep(column, v) is then called once for each pack.
template <bool kQuantised, class W, class T, class Load, class Keep>
__device__ __forceinline__ void normalise_in_registers(const Steps<T>& steps, Team team, Place place,
                                                       Load load, Keep keep) {
  constexpr int N = kPackSize<T>;
  Pack<float, N> v[kPacksPerThread];
  int column[kPacksPerThread];
  bool owned[kPacksPerThread];
  // A pack past the end loads the last one again and is ignored: without branches all loads fly at once.
#pragma unroll
  for (int k = 0; k < kPacksPerThread; ++k) {
    const int wanted = (k * team.size + team.member) * N;
    owned[k] = team.has_row && wanted < steps.n;
    column[k] = lesser(wanted, steps.n - N);
    v[k] = load(column[k]);
  }
  const auto for_each_owned = [&](auto visit) {
#pragma unroll
    for (int k = 0; k < kPacksPerThread; ++k) {
      if (owned[k]) visit(column[k], v[k]);
    }
  };
  const auto store_y = [&](int at, const Pack<float, N>& y) {
    store_pack(place.in(steps.y, at), from_float<T>(y));
  };

  float squares = 0;
#pragma unroll
  for (int k = 0; k < kPacksPerThread; ++k) {
    const float of_pack = detail::sum_of_squares(v[k]);
    squares += owned[k] ? of_pack : 0.0F;
  }
  for_each_owned(keep);
  const float r = rsqrtf(fmaf(team.sum(squares), steps.inverse_n, steps.eps));
  if (kQuantised || steps.weight.data != nullptr) {
    detail::update_all(v, static_cast<const W*>(steps.weight.data) + place.first_weight, column,
                       [&](float x, float weight) { return x * r * (weight + steps.weight_offset); });
  } else {
#pragma unroll
    for (Pack<float, N>& pack : v) detail::update(pack, pack, [&](float x, float) { return x * r; });
  }
  if (steps.bias.data != nullptr)
    detail::update_all(v, static_cast<const W*>(steps.bias.data), column, Sum{});
  if (!kQuantised || (steps.y.data != nullptr && !steps.y_after_xscale)) for_each_owned(store_y);

  if constexpr (kQuantised) {
    if (steps.xscale.data != nullptr)
      detail::update_all(v, static_cast<const float*>(steps.xscale.data), column,
                         [](float y, float xscale) { return y * xscale; });
    if (steps.y.data != nullptr && steps.y_after_xscale) for_each_owned(store_y);
    float largest = 0;
    for_each_owned(
        [&](int, const Pack<float, N>& z) { largest = Max{}(largest, detail::largest_magnitude(z)); });
    const float factor = detail::store_scale(steps, team, place, team.max(largest));
    for_each_owned([&](int at, const Pack<float, N>& z) {
      store_pack(place.in(steps.q, at), detail::codes(steps, z, factor));
    });
  }
}

// For any length and alignment: reads the row again for each pass, and stores only in the last.
// load(column, count) gives a pack of v, zero from `count` on. keep(column, v, count) is called once for
// each.
template <bool kQuantised, class T, class Load, class Keep>
__device__ __forceinline__ void normalise_in_passes(const Steps<T>& steps, Team team, Place place, Load load,
                                                    Keep keep) {
  constexpr int N = kPackSize<T>;
  const int begin = team.has_row ? team.member * N : steps.n, step = team.size * N;

  float squares = 0;
  for (int at = begin; at < steps.n; at += step) squares += detail::sum_of_squares(load(at, steps.n - at));
  const float r = rsqrtf(fmaf(team.sum(squares), steps.inverse_n, steps.eps));

  float factor = 0;
  for (bool measuring = kQuantised;; measuring = false) {
    float largest = 0;
    for (int at = begin; at < steps.n; at += step) {
      const int count = steps.n - at;
      const auto from = [&](Columns c, int first) {
        return load_floats<N>(c.dtype, c.data, first + at, count);
      };
      const Pack<float, N> v = load(at, count);
      Pack<float, N> y = v;
      detail::update(y,
                     steps.weight.data != nullptr ? from(steps.weight, place.first_weight) : Pack<float, N>{},
                     [&](float x, float weight) { return x * r * (weight + steps.weight_offset); });
      if (steps.bias.data != nullptr) detail::update(y, from(steps.bias, 0), Sum{});
      Pack<float, N> z = y;
      if (kQuantised && steps.xscale.data != nullptr)
        detail::update(z, from(steps.xscale, 0), [](float x, float xscale) { return x * xscale; });
      if (measuring) {
        largest = Max{}(largest, detail::largest_magnitude(z));
        continue;
      }
      keep(at, v, count);
      if (kQuantised && steps.y_after_xscale) y = z;
      if (steps.y.data != nullptr) store_pack(place.in(steps.y, at), from_float<T>(y), count);
      if constexpr (kQuantised) store_pack(place.in(steps.q, at), detail::codes(steps, z, factor), count);
    }
    if (!measuring) return;
    factor = detail::store_scale(steps, team, place, team.max(largest));
  }
}

}  // namespace kassay::kernels::norm
