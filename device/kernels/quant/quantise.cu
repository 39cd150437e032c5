// The kernels of every quantiser. A block takes a row or a part of one, and a team of lanes in one wave takes
// a group of it.
#include "kassay/device/kernels/quant/nibbles.h"
#include "kassay/device/kernels/quant/scales.h"
#include "kassay/device/kernels/quant/values.h"

namespace kassay::kernels::quant {
namespace {

constexpr int kQuantThreads = 256;

struct Codes {
  AnyMatrix q;
  std::int64_t m;
  int n;
  float qmax;
  bool clamps;  // Otherwise the conversion saturates at qmax.

  // `at` is even. With kInexact no tie in z is a true one.
  template <bool kInexact = false, int N, class Count>
  __device__ __forceinline__ void store(std::int64_t row, int at, Pack<float, N> z, float factor,
                                        Count count) const {
    if (clamps) {
#pragma unroll
      for (float& element : z.x) element = clamp_magnitude(element * factor, qmax);
      factor = 1;
    }
    auto* bytes = static_cast<std::uint8_t*>(q.data);
    if (q.dtype != KASSAY_E2M1) {
#pragma unroll
      for (float& element : z.x) element *= factor;
      return store_pack(bytes + row * q.stride + at, quantize(q.dtype, z), count);
    }
    bytes += row * (q.stride >> 1) + (at >> 1);
    if constexpr (!std::is_same_v<Count, Whole>) count /= 2;
    if (kInexact && suits_nibbles(factor)) return store_pack(bytes, nibbles(z, factor), count);
    Pack<std::uint8_t, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pairs.x[i] = to_e2m1(z.x[2 * i], z.x[2 * i + 1], factor).bits;
    store_pack(bytes, pairs, count);
  }
};

struct Groups {
  int size, count;
  int team;  // lanes, a power of two
  const float* global_scale;
  std::int64_t global_stride;

  [[nodiscard]] __device__ float global(std::int64_t row) const {
    return global_scale == nullptr ? 1 : global_scale[row * global_stride];
  }
};

template <int N>
__device__ __forceinline__ float largest_of(const Pack<float, N>& z) {
  float largest = fabsf(z.x[0]);
#pragma unroll
  for (int i = 1; i < N; ++i) largest = Max{}(largest, fabsf(z.x[i]));
  return largest;
}

// The reciprocal of a power of two is exact.
__device__ __forceinline__ float factor_for(float scale, float global) {
  return scale == 0 ? 0 : global * fast_rcp(scale);
}

// The scale of each run's group, which is a team's runs: 2^group_bits columns. One lane stores it. Each step
// is taken for all runs at once, since its branches cost more than its arithmetic.
template <int kRuns>
__device__ __forceinline__ Pack<float, kRuns> scale_held_runs(const HeldRun (&runs)[kRuns], std::uint32_t row,
                                                              float global, int team, int group_bits,
                                                              const ScaleRule& rule, const Scales& scales) {
  // A run past the end repeats one of the last group, so it changes no maximum that is used.
  Pack<float, kRuns> largest;
#pragma unroll
  for (int k = 0; k < kRuns; ++k) largest.x[k] = largest_of(runs[k].z) * global;
#pragma unroll 1
  for (int mask = team >> 1; mask > 0; mask >>= 1) {
#pragma unroll
    for (float& x : largest.x) x = Max{}(x, shuffle_xor(x, mask));
  }
  const Pack<float, kRuns> scale = rule(largest);

  const bool leads = (threadIdx.x & (team - 1)) == 0;
  std::uint32_t offsets[kRuns];
#pragma unroll
  for (int k = 0; k < kRuns; ++k)
    offsets[k] = scales.of_row(row) + scales.of_group(static_cast<std::uint32_t>(runs[k].at >> group_bits));
  scales.store_each([&](auto put) {
#pragma unroll
    for (int k = 0; k < kRuns; ++k) {
      if (leads && runs[k].owned) put(offsets[k], scale.x[k]);
    }
  });
  return scale;
}

// For aligned rows of 16 bits, read once. With `one_scale` there are no groups.
template <class Values>
__global__ void __launch_bounds__(Values::kLargestBlock)
    by_held_runs(Values values, Codes codes, Groups groups, int group_bits, ScaleRule rule, Scales scales,
                 const float* one_scale) {
  constexpr int kRuns = Values::kHeldRuns;
  const std::uint32_t row = blockIdx.z * gridDim.y + blockIdx.y;
  if (row >= codes.m) return;
  HeldRun runs[kRuns] = {};
#pragma unroll
  for (int k = 0; k < kRuns; ++k) {
    const auto at = static_cast<int>((blockIdx.x * kRuns + k) * blockDim.x + threadIdx.x) * kHeldRun;
    runs[k].owned = at < codes.n;
    runs[k].at = at;
    runs[k].read_at = lesser(at, codes.n - kHeldRun);
  }
  const float global = Values::kNeedsWholeRow ? 1 : groups.global(row);
  values.hold(row, runs);
  Pack<float, kRuns> scale;
  if (!Values::kNeedsWholeRow || one_scale == nullptr) {
    scale = scale_held_runs(runs, row, global, groups.team, group_bits, rule, scales);
  } else {
#pragma unroll
    for (float& x : scale.x) x = *one_scale;
  }
#pragma unroll
  for (int k = 0; k < kRuns; ++k) {
    if (runs[k].owned)
      codes.store<Values::kInexact>(row, runs[k].at, runs[k].z, factor_for(scale.x[k], global), Whole{});
  }
}

template <class Values>
__global__ void __launch_bounds__(kQuantThreads)
    by_groups(Values values, Codes codes, Groups groups, ScaleRule rule, Scales scales) {
  const int member = static_cast<int>(threadIdx.x) & (groups.team - 1), step = groups.team * kRun;
  const int teams = static_cast<int>(blockDim.x) / groups.team,
            own = static_cast<int>(threadIdx.x) / groups.team;
  for (std::int64_t row = blockIdx.x; row < codes.m; row += gridDim.x) {
    values.begin_row(row);
    const float global = groups.global(row);
    // Every lane makes every turn, since the whole wave takes part in the maximum.
    for (int first = 0; first < groups.count; first += teams) {
      const int start = (first + own) * groups.size, end = lesser(start + groups.size, codes.n);
      const int begin = start + member * kRun;
      Floats z{};
      float largest = 0;
      for (int at = begin; at < end; at += step) {
        z = values(row, at, end - at);
        largest = Max{}(largest, largest_of(z));
      }
      const float scale = rule(Pack<float, 1>{{wave_max(largest, groups.team) * global}}).x[0];
      const float factor = factor_for(scale, global);
      if (member == 0 && begin < end) scales.store(scales.offset(row, first + own), scale);
      for (int at = begin; at < end; at += step) {
        if (groups.size > step) z = values(row, at, end - at);
        codes.store(row, at, z, factor, end - at);
        values.end_run(row, at, end - at);
      }
    }
  }
}

__global__ void __launch_bounds__(kQuantThreads)
    by_one_scale(Normalised values, Codes codes, const float* scale) {
  const float factor = 1 / *scale;
  for (std::int64_t row = blockIdx.x; row < codes.m; row += gridDim.x) {
    values.begin_row(row);
    for (int at = static_cast<int>(threadIdx.x) * kRun; at < codes.n;
         at += static_cast<int>(blockDim.x) * kRun) {
      codes.store(row, at, values(row, at, codes.n - at), factor, codes.n - at);
      values.end_run(row, at, codes.n - at);
    }
  }
}

// Around the scales of m rows of `used` groups.
__global__ void __launch_bounds__(kQuantThreads)
    clear_padding(Scales scales, std::int64_t m, std::int64_t used) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x,
                     beside = m * (scales.groups - used);
  if (i >= scales.rows * scales.groups - m * used) return;
  const bool is_beside = i < beside;
  const std::int64_t across = is_beside ? scales.groups - used : scales.groups,
                     j = is_beside ? i : i - beside;
  scales.store(scales.offset((is_beside ? 0 : m) + j / across, (is_beside ? used : 0) + j % across), 0);
}

Codes codes_of(const kassay_call* call, float qmax) {
  const kassay_tensor& q = tensor(call, "q");
  const float saturation = q.dtype == KASSAY_E2M1       ? 6
                           : q.dtype == KASSAY_E4M3FN   ? 448
                           : q.dtype == KASSAY_E4M3FNUZ ? 240
                           : q.dtype == KASSAY_I8       ? 128
                                                        : 57344;
  return {any_matrix(call, "q"), q.shape[0], static_cast<int>(q.shape[1]), qmax, qmax < saturation};
}

constexpr const char* kInRuns[] = {"x", "weight", "residual", "residual_out", "q"};

template <class Values>
bool can_hold(const kassay_call* call, const Codes& codes) {
  bool can = tensor(call, "x").dtype != KASSAY_F32 && codes.m > 0 && codes.m <= INT32_MAX;
  for (const char* name : kInRuns) can = can && has_aligned_runs(call, name, kHeldRun);
  return can && (!Values::kNeedsWholeRow || codes.n <= Values::kLargestBlock * Values::kHeldRuns * kHeldRun);
}

template <class Values>
kassay_status launch_held(const kassay_call* call, const Values& values, const Codes& codes,
                          const Groups& groups, const ScaleRule& rule, const Scales& scales,
                          const float* one_scale) {
  const int lanes = ceil_div(codes.n, Values::kHeldRuns * kHeldRun);
  const int parts = ceil_div(lanes, Values::kLargestBlock);
  const std::int64_t layers = ceil_div(codes.m, 65535);  // The limit of gridDim.y.
  return launch(call, by_held_runs<Values>, {parts, ceil_div(codes.m, layers), layers},
                ceil_div(lanes, parts * kWaveSize) * kWaveSize, 0, values, codes, groups,
                std::countr_zero(static_cast<unsigned>(groups.size)), rule, scales, one_scale);
}

// For a row that has work for so many lanes.
template <class Kernel, class Values, class... More>
kassay_status launch_rows(const kassay_call* call, Kernel kernel, std::int64_t lanes, const Values& values,
                          const Codes& codes, const More&... more) {
  for (const char* name : kInRuns) {
    const kassay_tensor* t = kassay_find_tensor(call, name);
    if (t != nullptr && !has_unit_inner_stride(*t)) return decline(call, "an inner stride is not 1");
  }
  if (codes.m == 0) return KASSAY_OK;
  const std::int64_t block = lesser(ceil_div(lanes, kWaveSize) * kWaveSize, kQuantThreads);
  return launch(call, kernel, lesser(codes.m, 256 * multiprocessor_count()), block, 0, values, codes,
                more...);
}

template <class Values>
kassay_status launch_groups(const kassay_call* call, const Values& values) {
  const kassay_tensor* global = kassay_find_tensor(call, "global_scale");
  const ScaleRule rule = global != nullptr ? nvfp4_rule(call) : group_rule(call);
  const Codes codes = codes_of(call, rule.qmax);
  const int size = lesser(global != nullptr ? 16 : static_cast<int>(parameter(call, "group")), codes.n);
  const int count = ceil_div(codes.n, size);
  const Scales scales = scales_of(call, codes.m, count);
  if (const std::int64_t padding = scales.rows * scales.groups - codes.m * count; padding > 0) {
    const kassay_status status = launch(call, clear_padding, ceil_div(padding, kQuantThreads), kQuantThreads,
                                        0, scales, codes.m, count);
    if (status != KASSAY_OK) return status;
  }
  const bool holds = can_hold<Values>(call, codes) && scales.has_short_offsets() &&
                     std::has_single_bit(static_cast<unsigned>(size)) && size >= kHeldRun &&
                     size <= kHeldRun * kWaveSize;
  const auto runs = static_cast<unsigned>(ceil_div(size, holds ? kHeldRun : kRun));
  const Groups groups{.size = size,
                      .count = count,
                      .team = lesser(static_cast<int>(std::bit_ceil(runs)), kWaveSize),
                      .global_scale = global != nullptr ? static_cast<const float*>(global->data) : nullptr,
                      .global_stride = global != nullptr && global->shape[0] > 1 ? global->strides[0] : 0};
  if (holds) return launch_held(call, values, codes, groups, rule, scales, nullptr);
  return launch_rows(call, by_groups<Values>, std::int64_t{count} * groups.team, values, codes, groups, rule,
                     scales);
}

kassay_status run_plain(const kassay_call* call) {
  return launch_groups(call, Plain{{any_matrix(call, "x")}});
}

kassay_status run_gated(const kassay_call* call) {
  return launch_groups(call, Gated{{any_matrix(call, "x")}, static_cast<int>(tensor(call, "q").shape[1])});
}

kassay_status run_normalised(const kassay_call* call) { return launch_groups(call, normalised(call)); }

kassay_status run_static(const kassay_call* call) {
  const Codes codes = codes_of(call, static_cast<float>(parameter(call, "qmax")));
  const float* scale = view<const float, 1>(call, "scale").data;
  if (can_hold<Normalised>(call, codes)) return launch_held(call, normalised(call), codes, {}, {}, {}, scale);
  return launch_rows(call, by_one_scale, ceil_div(codes.n, kRun), normalised(call), codes, scale);
}

kassay_kernel quantiser(const char* op, kassay_status (*run)(const kassay_call*)) {
  return {.op = op, .run = run, .convention = "round-once", .flags = KASSAY_MAY_ALIAS | KASSAY_CAPTURABLE};
}

const Registration kGroup(quantiser("quant_group", run_plain));
const Registration kNvfp4(quantiser("quant_nvfp4", run_plain));
const Registration kGated(quantiser("silu_and_mul_quant_group", run_gated));
const Registration kNormalised(quantiser("rmsnorm_quant_group", run_normalised));
const Registration kStatic(quantiser("rmsnorm_staticquant", run_static));

}  // namespace
}  // namespace kassay::kernels::quant
