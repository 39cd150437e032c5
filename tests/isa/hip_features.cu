// silu by a long way round, through what HIP programs use and kassay's own kernels do not.
#include <stdexcept>

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels {
namespace {

constexpr int kBlocks = 40, kThreads = 8 * 4 * 3;

__constant__ float one;

__device__ __noinline__ float negated(float x) { return -x; }
__device__ __noinline__ float sigmoid(float x) { return static_cast<float>(one / (one + exp(double{x}))); }
// A relocation, and a call through a register.
__device__ float (*steps[])(float) = {negated, sigmoid};

// It takes a flat pointer, to scratch memory or to LDS.
__device__ __noinline__ void put(float* to, float value) { *to = value; }

// Every block waits for all the others, so they must be resident together.
__global__ void gate(const float* x, float* gates, unsigned* arrived, int count) {
  extern __shared__ float mirrored[];
  const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  const unsigned at = (blockIdx.x + gridDim.x * blockIdx.z) * kThreads + thread;
  if (thread == 0) atomicAdd(arrived, 1);
  while (thread == 0 && atomicAdd(arrived, 0) < kBlocks) {
  }
  float own[8];
  put(&own[thread % 8], x[at]);
  put(&mirrored[kThreads - 1 - thread], own[thread % 8]);
  __syncthreads();
  float value = mirrored[kThreads - 1 - thread];
  for (int step = 0; step < count; ++step) value = steps[step](value);
  gates[at] = value;
}

__global__ void multiply(const float* x, const float* gates, float* y) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  y[at] = x[at] * gates[at];
}

void check(hipError_t error) {
  if (error != hipSuccess) throw std::runtime_error(hipGetErrorName(error));
}

hipStream_t side = nullptr;
hipEvent_t forked = nullptr, joined = nullptr;

kassay_status plan(const kassay_call* /*call*/, kassay_plan* /*needs*/) {
  const float value = 1;
  check(hipMemcpyToSymbol(HIP_SYMBOL(one), &value, sizeof value));
  int resident = 0;
  check(hipOccupancyMaxActiveBlocksPerMultiprocessor(&resident, gate, kThreads, 32 << 10));
  if (resident != 2) throw std::runtime_error("64 KiB of LDS hold two such blocks");
  if (side != nullptr) return KASSAY_OK;
  check(hipStreamCreate(&side));
  check(hipEventCreate(&forked));
  check(hipEventCreate(&joined));
  return KASSAY_OK;
}

kassay_status run(const kassay_call* call) {
  const auto stream = static_cast<hipStream_t>(call->stream);
  const auto* x = static_cast<const float*>(tensor(call, "x").data);
  void* memory = nullptr;
  check(hipMallocAsync(&memory, sizeof(float) * (kBlocks * kThreads + 1), stream));
  auto* arrived = static_cast<unsigned*>(memory);
  float* gates = static_cast<float*>(memory) + 1;
  check(hipEventRecord(forked, stream));
  check(hipStreamWaitEvent(side, forked, 0));
  check(hipMemsetAsync(arrived, 0, sizeof *arrived, side));
  hipLaunchKernelGGL(gate, dim3(kBlocks / 5, 1, 5), dim3(8, 4, 3), sizeof(float) * kThreads, side, x, gates,
                     arrived, 2);
  check(hipEventRecord(joined, side));
  check(hipStreamWaitEvent(stream, joined, 0));
  const kassay_status status =
      launch(call, multiply, kBlocks, kThreads, 0, x, gates, static_cast<float*>(tensor(call, "y").data));
  check(hipFreeAsync(memory, stream));
  if (std::getenv("WAIT") != nullptr) check(hipStreamSynchronize(stream));
  return status;
}

const Registration kSilu({.op = "silu", .run = run, .plan = plan, .flags = KASSAY_CAPTURABLE});

}  // namespace
}  // namespace kassay::kernels
