// What is quantised: x itself, silu(gate) · up, or an RMSNorm. A block works on one row at a time.
#pragma once

#include "kassay/device/kernels/activation/functions.h"
#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels::quant {

// A thread's elements. Each function below gives zeros past `count`.
inline constexpr int kRun = 8;
using Floats = Pack<float, kRun>;

// Rows with a dtype that is known at run time. Null data means that an optional tensor is absent.
struct Matrix {
  void* data;
  std::int64_t stride;
  kassay_dtype dtype;

  [[nodiscard]] __device__ Floats load(std::int64_t row, int at, int count) const {
    return load_floats<kRun>(dtype, data, row * stride + at, count);
  }
};

inline Matrix matrix(const kassay_call* call, const char* name) {
  const kassay_tensor* found = kassay_find_tensor(call, name);
  return found == nullptr ? Matrix{} : Matrix{found->data, found->strides[0], found->dtype};
}

// For values that need no pass over the row, and write nothing.
struct Elementwise {
  Matrix x;

  // Every thread of the block calls it.
  __device__ void begin_row(std::int64_t /*row*/) {}
  // Once for each run, when nothing will read its inputs again.
  __device__ void end_run(std::int64_t /*row*/, int /*at*/, int /*count*/) const {}
};

struct Plain : Elementwise {
  __device__ Floats operator()(std::int64_t row, int at, int count) const { return x.load(row, at, count); }
};

struct Gated : Elementwise {
  int n;

  __device__ Floats operator()(std::int64_t row, int at, int count) const {
    const Floats gate = x.load(row, at, count);
    Floats z = x.load(row, n + at, count);
#pragma unroll
    for (int i = 0; i < kRun; ++i) z.x[i] *= Silu{}(gate.x[i]);
    return z;
  }
};

struct Normalised {
  Matrix x, weight, residual, residual_out;
  int n;
  float eps, weight_offset;
  float r;  // of the row

  [[nodiscard]] __device__ Floats sum(std::int64_t row, int at, int count) const {
    Floats v = x.load(row, at, count);
    if (residual.data == nullptr) return v;
    const Floats more = residual.load(row, at, count);
#pragma unroll
    for (int i = 0; i < kRun; ++i) v.x[i] += more.x[i];
    return v;
  }

  __device__ void begin_row(std::int64_t row) {
    float squares = 0;
    for (int at = static_cast<int>(threadIdx.x) * kRun; at < n; at += static_cast<int>(blockDim.x) * kRun) {
      const Floats v = sum(row, at, n - at);
#pragma unroll
      for (const float element : v.x) squares = fmaf(element, element, squares);
    }
    r = rsqrtf(block_sum(squares) / static_cast<float>(n) + eps);
  }

  __device__ Floats operator()(std::int64_t row, int at, int count) const {
    const Floats gain = weight.load(0, at, count);
    Floats z = sum(row, at, count);
#pragma unroll
    for (int i = 0; i < kRun; ++i) z.x[i] = z.x[i] * r * (gain.x[i] + weight_offset);
    return z;
  }

  __device__ void end_run(std::int64_t row, int at, int count) const {
    if (residual_out.data == nullptr) return;
    store_floats(residual_out.dtype, residual_out.data, row * residual_out.stride + at, sum(row, at, count),
                 count);
  }
};

inline Normalised normalised(const kassay_call* call) {
  return {matrix(call, "x"),
          matrix(call, "weight"),
          matrix(call, "residual"),
          matrix(call, "residual_out"),
          static_cast<int>(tensor(call, "x").shape[1]),
          static_cast<float>(parameter(call, "eps")),
          static_cast<float>(parameter(call, "weight_offset")),
          0};
}

}  // namespace kassay::kernels::quant
