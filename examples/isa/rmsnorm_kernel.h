// RMSNorm in f16, in plain HIP. A block of 256 threads takes a row.
#include <hip/hip_runtime.h>

extern "C" __global__ void rmsnorm(const _Float16* x, const _Float16* weight, _Float16* y, int64_t x_stride,
                                   int64_t y_stride, int64_t n, float eps, float offset) {
  __shared__ float of_waves[4];
  x += blockIdx.x * x_stride;
  y += blockIdx.x * y_stride;
  float squares = 0;
  for (int64_t i = threadIdx.x; i < n; i += blockDim.x) squares += float(x[i]) * float(x[i]);
  for (int distance = 32; distance > 0; distance /= 2) squares += __shfl_xor(squares, distance);
  if (threadIdx.x % 64 == 0) of_waves[threadIdx.x / 64] = squares;
  __syncthreads();
  const float scale = rsqrtf((of_waves[0] + of_waves[1] + of_waves[2] + of_waves[3]) / n + eps);
  for (int64_t i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i] * scale * (weight[i] + offset);
}
