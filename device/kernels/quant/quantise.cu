// The kernels of every quantiser. A block takes a row, and a team of lanes in one wave takes a group of it.
#include "kassay/device/kernels/quant/scales.h"
#include "kassay/device/kernels/quant/values.h"

namespace kassay::kernels::quant {
namespace {

constexpr int kLargestBlock = 256;

struct Codes {
  Matrix q;
  std::int64_t m;
  int n;
  float qmax;

  // `at` is even.
  __device__ void store(std::int64_t row, int at, Floats z, float factor, int count) const {
#pragma unroll
    for (float& element : z.x) element = clamp_magnitude(element * factor, qmax);
    auto* bytes = static_cast<std::uint8_t*>(q.data);
    if (q.dtype != KASSAY_E2M1) return store_pack(bytes + row * q.stride + at, quantize(q.dtype, z), count);
    Pack<std::uint8_t, kRun / 2> pairs;
#pragma unroll
    for (int i = 0; i < kRun / 2; ++i) pairs.x[i] = to_e2m1(z.x[2 * i], z.x[2 * i + 1]).bits;
    store_pack(bytes + ((row * q.stride + at) >> 1), pairs, count / 2);
  }
};

struct Groups {
  int size, count;
  int team;  // lanes, a power of two
  const float* global_scale;
  std::int64_t global_stride;
};

template <class Values>
__global__ void __launch_bounds__(kLargestBlock)
    by_groups(Values values, Codes codes, Groups groups, ScaleRule rule, Scales scales) {
  const int member = static_cast<int>(threadIdx.x) & (groups.team - 1), step = groups.team * kRun;
  const int teams = static_cast<int>(blockDim.x) / groups.team,
            own = static_cast<int>(threadIdx.x) / groups.team;
  scales.clear_padding(codes.m, groups.count);
  for (std::int64_t row = blockIdx.x; row < codes.m; row += gridDim.x) {
    values.begin_row(row);
    const float global = groups.global_scale == nullptr ? 1 : groups.global_scale[row * groups.global_stride];
    // Every lane makes every turn, since the whole wave takes part in the maximum.
    for (int first = 0; first < groups.count; first += teams) {
      const int start = (first + own) * groups.size, end = lesser(start + groups.size, codes.n);
      const int begin = start + member * kRun;
      Floats z{};
      float largest = 0;
      for (int at = begin; at < end; at += step) {
        z = values(row, at, end - at);
#pragma unroll
        for (const float element : z.x) largest = Max{}(largest, fabsf(element));
      }
      const float scale = rule(wave_max(largest, groups.team) * global);
      const float factor = scale == 0 ? 0 : global / scale;
      if (member == 0 && begin < end) scales.store(row, first + own, scale);
      for (int at = begin; at < end; at += step) {
        if (groups.size > step) z = values(row, at, end - at);
        codes.store(row, at, z, factor, end - at);
        values.end_run(row, at, end - at);
      }
    }
  }
}

__global__ void __launch_bounds__(kLargestBlock)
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

Codes codes_of(const kassay_call* call, float qmax) {
  const kassay_tensor& q = tensor(call, "q");
  return {matrix(call, "q"), q.shape[0], static_cast<int>(q.shape[1]), qmax};
}

// For a row that has work for so many lanes.
template <class Kernel, class Values, class... More>
kassay_status launch_rows(const kassay_call* call, Kernel kernel, std::int64_t lanes, const Values& values,
                          const Codes& codes, const More&... more) {
  for (const char* name : {"x", "weight", "residual", "residual_out", "q"}) {
    const kassay_tensor* t = kassay_find_tensor(call, name);
    if (t != nullptr && !has_unit_inner_stride(*t)) return decline(call, "an inner stride is not 1");
  }
  if (codes.m == 0) return KASSAY_OK;
  const std::int64_t block = lesser(ceil_div(lanes, kWaveSize) * kWaveSize, kLargestBlock);
  return launch(call, kernel, lesser(codes.m, 256 * multiprocessor_count()), block, 0, values, codes,
                more...);
}

template <class Values>
kassay_status launch_groups(const kassay_call* call, const Values& values) {
  const kassay_tensor* global = kassay_find_tensor(call, "global_scale");
  const ScaleRule rule = global != nullptr ? nvfp4_rule(call) : group_rule(call);
  const Codes codes = codes_of(call, rule.qmax);
  const int size = lesser(global != nullptr ? 16 : static_cast<int>(parameter(call, "group")), codes.n);
  const auto runs = static_cast<unsigned>(ceil_div(size, kRun));
  const Groups groups{.size = size,
                      .count = ceil_div(codes.n, size),
                      .team = lesser(static_cast<int>(std::bit_ceil(runs)), kWaveSize),
                      .global_scale = global != nullptr ? static_cast<const float*>(global->data) : nullptr,
                      .global_stride = global != nullptr && global->shape[0] > 1 ? global->strides[0] : 0};
  return launch_rows(call, by_groups<Values>, std::int64_t{groups.count} * groups.team, values, codes, groups,
                     rule, scales_of(call, codes.m, groups.count));
}

kassay_status run_plain(const kassay_call* call) { return launch_groups(call, Plain{{matrix(call, "x")}}); }

kassay_status run_gated(const kassay_call* call) {
  return launch_groups(call, Gated{{matrix(call, "x")}, static_cast<int>(tensor(call, "q").shape[1])});
}

kassay_status run_normalised(const kassay_call* call) { return launch_groups(call, normalised(call)); }

kassay_status run_static(const kassay_call* call) {
  const Codes codes = codes_of(call, static_cast<float>(parameter(call, "qmax")));
  return launch_rows(call, by_one_scale, ceil_div(codes.n, kRun), normalised(call), codes,
                     view<const float, 1>(call, "scale").data);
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
