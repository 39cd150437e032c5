// Kernels with the mistakes that the emulator is there to show. Each fills 256 floats for each of 8 blocks.
#include "probe_kernel.h"

namespace kassay::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocks = 8;

float& result(float* out) { return out[blockIdx.x * kThreads + threadIdx.x]; }

// Every thread should end with 2. kMissing is the barrier left out: 1 and 2 are the ones that matter.
template <int kMissing>
__global__ void pass_along(float* out) {
  __shared__ float slots[kThreads];
  slots[threadIdx.x] = 1;
  if (kMissing != 1) __syncthreads();
  const float taken = slots[(threadIdx.x + kWaveSize) % kThreads];
  if (kMissing != 2) __syncthreads();
  slots[threadIdx.x] = taken + 1;
  __syncthreads();
  result(out) = slots[threadIdx.x ^ 1];
}

__global__ void assume_lockstep(float* out) {
  __shared__ float slots[kThreads];
  slots[threadIdx.x] = 2;
  result(out) = slots[threadIdx.x ^ 1];
}

// Each block reads what only the block before it wrote.
__global__ void read_unwritten_static(float* out) {
  __shared__ float slots[kThreads];
  result(out) = slots[threadIdx.x];
  slots[threadIdx.x] = 1;
}

__global__ void read_unwritten_dynamic(float* out) {
  result(out) = dynamic_shared<float>()[threadIdx.x];
  dynamic_shared<float>()[threadIdx.x] = 1;
}

// Copies four zeros, commits `kLaterGroups` more groups, and waits for all but the newest one.
template <int kLaterGroups>
__global__ void wait_for_copy(float* out) {
  if (threadIdx.x == 0) copy_async(dynamic_shared(), nullptr, false);
  for (int group = 0; group <= kLaterGroups; ++group) commit_copies();
  wait_copies<1>();
  __syncthreads();
  result(out) = 2 + dynamic_shared<float>()[threadIdx.x % 4];
}

__global__ void overrun_dynamic(float* /*out*/) { dynamic_shared<float>()[threadIdx.x + 1] = 1; }

// Its static memory alone fills the target.
__global__ void use_too_much_shared(float* out) {
  constexpr int kCount = (kAmd ? emu::kGfx942 : emu::kSm90).shared_bytes / sizeof(float);
  __shared__ float slots[kCount];
  for (int i = threadIdx.x; i < kCount; i += kThreads) slots[i] = 1;
  result(out) = slots[threadIdx.x];
}

__global__ void return_before_barrier(float* /*out*/) {
  if (threadIdx.x >= 200) return;
  __syncthreads();
}

__global__ void split_barrier(float* /*out*/) {
  if (threadIdx.x < 100) {
    __syncthreads();
  } else {
    __syncthreads();
  }
}

__global__ void divergent_shuffle(float* out) {
  if (lane_id() > 0) result(out) = shuffle_xor(1.0F, 1);
}

__global__ void mixed_instructions(float* out) {
  result(out) = lane_id() > 0 ? shuffle_xor(1.0F, 1) : wave_sum(1.0F);
}

__global__ void misaligned_load(float* out) { result(out) = load_pack<4>(out + 1).x[0]; }

template <void (*kKernel)(float*)>
kassay_status run(const kassay_call* call) {
  return launch(call, kKernel, kBlocks, kThreads, kThreads * sizeof(float), buffer<float>(call, 0));
}

const Registration kKernels[] = {
    Registration({.op = "all barriers", .run = run<pass_along<0>>}),
    Registration({.op = "no barrier after writing", .run = run<pass_along<1>>}),
    Registration({.op = "no barrier after reading", .run = run<pass_along<2>>}),
    Registration({.op = "assume lockstep", .run = run<assume_lockstep>}),
    Registration({.op = "unwritten static", .run = run<read_unwritten_static>}),
    Registration({.op = "unwritten dynamic", .run = run<read_unwritten_dynamic>}),
    Registration({.op = "copy waited for", .run = run<wait_for_copy<1>>}),
    Registration({.op = "copy still pending", .run = run<wait_for_copy<0>>}),
    Registration({.op = "overrun dynamic", .run = run<overrun_dynamic>}),
    Registration({.op = "too much shared", .run = run<use_too_much_shared>}),
    Registration({.op = "return before barrier", .run = run<return_before_barrier>}),
    Registration({.op = "split barrier", .run = run<split_barrier>}),
    Registration({.op = "divergent shuffle", .run = run<divergent_shuffle>}),
    Registration({.op = "mixed instructions", .run = run<mixed_instructions>}),
    Registration({.op = "misaligned load", .run = run<misaligned_load>}),
};

}  // namespace
}  // namespace kassay::kernels
