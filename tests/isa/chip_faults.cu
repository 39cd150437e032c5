// Kernels with a branch for the chip alone, in which the environment variable FAULT plants a fault.
#include <cstdlib>
#include <string_view>

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels {
namespace {

enum Fault : int { kNone, kLayout, kWait, kFlavour, kRelease, kWild, kLoop, kSpin, kUnknown, kPrint };

Fault chosen_fault() {
  const char* chosen = std::getenv("FAULT");
  int fault = 0;
  for (const std::string_view name :
       {"none", "layout", "wait", "flavour", "release", "wild", "loop", "spin", "unknown", "print"}) {
    if (name == chosen) break;
    ++fault;
  }
  return static_cast<Fault>(fault);
}

// One wave, for one chunk of 16 tokens whose state has 16 columns.
__global__ void tile_product(const F16* c, const F16* b, F16* cb, [[maybe_unused]] Fault fault) {
  const unsigned line = threadIdx.x % 16, run = threadIdx.x / 16 * 4;
#ifdef __gfx942__
  using Halves = _Float16 __attribute__((ext_vector_type(4)));
  const auto four = [&](const F16* from) { return *reinterpret_cast<const Halves*>(from + 16 * line + run); };
  const auto sums = __builtin_amdgcn_mfma_f32_16x16x16f16(four(c), four(b), {}, 0, 0, 0);
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned row = fault == kLayout ? 4 * i + run / 4 : run + i;  // As the f64 instruction has them.
    cb[16 * row + line] = from_float<F16>(sums[i]);
  }
#else
  for (unsigned row = run; row < run + 4; ++row) {
    float sum = 0;
    for (unsigned k = 0; k < 16; ++k) sum += to_float(c[16 * row + k]) * to_float(b[16 * line + k]);
    cb[16 * row + line] = from_float<F16>(sum);
  }
#endif
}

__device__ float silu(float x) { return x / (1 + expf(-x)); }

// One row of a thread for each column.
__global__ void gate_to_fp8(const float* x, const float* scale, E4m3fn* y, [[maybe_unused]] Fault fault) {
  const float value = silu(x[threadIdx.x]) * x[blockDim.x + threadIdx.x] / *scale;
  y[threadIdx.x] = from_float<E4m3fn>(value);
#ifdef __gfx942__
  // On this chip it gives e4m3fnuz.
  if (fault == kFlavour) y[threadIdx.x].bits = __builtin_amdgcn_cvt_pk_fp8_f32(value, value, 0, false);
#endif
}

__global__ void silu_row(const float* x, float* y, [[maybe_unused]] std::int32_t* zero,
                         [[maybe_unused]] Fault fault) {
  float value = x[threadIdx.x];
#ifdef __gfx942__
  if (fault == kWait)
    asm volatile("global_load_dword %0, %1, off\nv_max_f32 %0, %0, %0" : "+v"(value) : "v"(x + threadIdx.x));
  if (fault == kRelease)
    asm volatile("buffer_wbl2 sc0 sc1\nglobal_store_dword %0, %1, off sc0 sc1" ::"v"(zero), "v"(0));
  if (fault == kWild) y += std::int64_t{1} << 44;
  if (fault == kLoop) asm volatile("1: s_nop 0\ns_branch 1b");
  while (fault == kSpin && load_acquire(reinterpret_cast<std::uint32_t*>(zero)) == 0) spin_pause();
  if (fault == kUnknown) asm volatile("v_cubeid_f32 %0, %0, %0, %0" : "+v"(value));
  if (fault == kPrint) printf("%f\n", value);
#endif
  y[threadIdx.x] = silu(value);
}

template <class T>
T* data(const kassay_call* call, const char* name) {
  return static_cast<T*>(tensor(call, name).data);
}

kassay_status run_product(const kassay_call* call) {
  return launch(call, tile_product, 1, 64, 0, data<F16>(call, "C"), data<F16>(call, "B"),
                data<F16>(call, "CB"), chosen_fault());
}

kassay_status run_gate(const kassay_call* call) {
  return launch(call, gate_to_fp8, 1, tensor(call, "y").shape[1], 0, data<float>(call, "x"),
                data<float>(call, "scale"), data<E4m3fn>(call, "y"), chosen_fault());
}

// It waits and reports what it sees, as launchers do, and that must not change whose fault it is.
kassay_status run_silu(const kassay_call* call) {
  const std::int64_t n = tensor(call, "x").shape[1];
  const kassay_status status = launch(call, silu_row, 1, n, 0, data<float>(call, "x"), data<float>(call, "y"),
                                      call->fault, n == 64 ? chosen_fault() : kNone);
#ifdef __HIP__
  if (hipStreamSynchronize(static_cast<hipStream_t>(call->stream)) != hipSuccess)
    return kassay_refuse(call, KASSAY_FAILED, "it went wrong");
#endif
  return status;
}

const Registration kProduct({.op = "ssm_chunk_bmm", .run = run_product});
const Registration kGate({.op = "scaled_silu_and_mul", .run = run_gate});
const Registration kSilu({.op = "silu", .run = run_silu});

}  // namespace
}  // namespace kassay::kernels
