// The tensors of y = alpha · (a · a_scale)(b · b_scale)ᵀ + bias, with their types switched on at run time.
#pragma once

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels::gemm {

using Index = std::int64_t;

// Calls body(Code{}) with the type of the codes that a and b may have.
template <class Body>
__device__ __forceinline__ void with_code_type(kassay_dtype dtype, Body body) {
  switch (dtype) {
    case KASSAY_E4M3FN:
      return body(E4m3fn{});
    case KASSAY_E4M3FNUZ:
      return body(E4m3fnuz{});
    case KASSAY_E5M2:
      return body(E5m2{});
    case KASSAY_E5M2FNUZ:
      return body(E5m2fnuz{});
    case KASSAY_I8:
      return body(std::int8_t{});
    default:
      return body(E2m1Pair{});
  }
}

// Any tensor as [expert, row, column]. Null data means that it is absent.
struct Matrices {
  void* data;
  kassay_dtype dtype;
  Index expert_stride, row_stride, column_stride;

  __device__ Index offset(Index expert, Index row, Index column) const {
    return expert * expert_stride + row * row_stride + column * column_stride;
  }
  template <class T>
  __device__ T* as() const {
    return static_cast<T*>(data);
  }

  __device__ float load_code(Index at) const {
    float value = 0;
    with_code_type(dtype, [&]<class Code>(Code) {
      if constexpr (std::is_same_v<Code, E2m1Pair>) {
        const Pair<float> pair = to_floats(as<Code>()[at / 2]);
        value = at % 2 == 0 ? pair.first : pair.second;
      } else {
        value = to_float(as<Code>()[at]);
      }
    });
    return value;
  }
  __host__ __device__ bool holds_codes() const {
    return dtype != KASSAY_BF16 && dtype != KASSAY_F16 && dtype != KASSAY_F32;
  }
  __device__ float load(Index at) const {
    return holds_codes() ? load_code(at) : load_float(dtype, data, at);
  }

  __device__ void store(Index at, float value) const { store_float(dtype, data, at, value); }
};

// One scale covers `height` rows and `width` columns.
struct Scales : Matrices {
  Index height, width;

  __device__ float of(Index expert, Index row, Index column) const {
    if (data == nullptr) return 1;
    // Most quotients are trivial, and a division is slow.
    const Index line = row < height ? 0 : height == 1 ? row : row / height;
    const Index at = offset(expert, line, column < width ? 0 : column / width);
    if (dtype == KASSAY_F32) return as<float>()[at];
    return dtype == KASSAY_E8M0 ? to_float(as<E8m0>()[at]) : to_float(as<E4m3fn>()[at]);
  }
};

// Rows of y that have one expert.
struct Band {
  Index expert, first, end;
};

struct Problem {
  Matrices a, b, y, bias, alpha, offsets;
  Scales a_scale, b_scale;
  Index m, n, k, experts;
  Index span;    // a power of two that divides the widths of both scales
  bool in_runs;  // Every row of a and b is made of whole, aligned runs of 16 bytes.

  // Whether a block of either scale may end before this column.
  __device__ bool ends_block(Index column) const { return column >= k || (column & (span - 1)) == 0; }

  __device__ Index first_row(Index expert) const {
    if (offsets.data == nullptr) return expert == 0 ? 0 : m;
    const Index at = offsets.offset(0, 0, expert);
    return offsets.dtype == KASSAY_I64 ? offsets.as<std::int64_t>()[at] : offsets.as<std::int32_t>()[at];
  }

  // Each expert's rows are cut into bands of `height`. The host cannot count them, so later ones are empty.
  __host__ Index most_bands(int height) const { return ceil_div(m, height) + experts - 1; }
  __device__ Band band(Index number, int height) const {
    for (Index expert = 0, first = 0; expert < experts; ++expert) {
      const Index end = first_row(expert + 1), bands = ceil_div(end - first, height);
      if (number < bands)
        return {expert, first + number * height, lesser(end, first + (number + 1) * height)};
      number -= bands;
      first = end;
    }
    return {0, 0, 0};
  }

  __device__ float global_scale() const { return alpha.data == nullptr ? 1 : *alpha.as<float>(); }
  __device__ float bias_of(Index column) const {
    return bias.data == nullptr ? 0 : load_float(bias.dtype, bias.data, bias.offset(0, 0, column));
  }
};

inline Matrices matrices_of(const kassay_call* call, const char* name) {
  const kassay_tensor* found = kassay_find_tensor(call, name);
  if (found == nullptr) return {};
  const auto stride = [&](int from_end) {
    return found->ndim < from_end ? 0 : found->strides[found->ndim - from_end];
  };
  return {found->data, found->dtype, stride(3), stride(2), stride(1)};
}

inline Problem problem_of(const kassay_call* call) {
  const kassay_tensor& b = tensor(call, "b");
  Problem p{matrices_of(call, "a"),    matrices_of(call, "b"),     matrices_of(call, "y"),
            matrices_of(call, "bias"), matrices_of(call, "alpha"), matrices_of(call, "offsets")};
  p.m = tensor(call, "a").shape[0];
  p.n = b.shape[b.ndim - 2];
  p.k = b.shape[b.ndim - 1];
  p.experts = b.ndim == 3 ? b.shape[0] : 1;
  // A block that is the whole axis never ends.
  constexpr Index kEndless = Index{1} << 60;
  const auto extent = [&](const char* name, Index axis) {
    const kassay_parameter* found = kassay_find_parameter(call, name);
    const auto block = found == nullptr ? 0 : static_cast<Index>(found->number);
    return block == 0 || block >= axis ? kEndless : block;
  };
  const kassay_tensor* a_scale = kassay_find_tensor(call, "a_scale");
  p.a_scale = {matrices_of(call, "a_scale"), a_scale != nullptr && a_scale->shape[0] > 1 ? 1 : kEndless,
               extent("a_block_k", p.k)};
  p.b_scale = {matrices_of(call, "b_scale"), extent("b_block_n", p.n), extent("b_block_k", p.k)};
  const Index widths = p.a_scale.width | p.b_scale.width;
  p.span = widths & -widths;
  const int run = b.dtype == KASSAY_E2M1 ? 32 : p.b.holds_codes() ? 16 : b.dtype == KASSAY_F32 ? 4 : 8;
  const auto in_runs = [&](const Matrices& x) {
    return is_aligned(x.data, 16) && x.column_stride == 1 &&
           (p.k | x.row_stride | x.expert_stride) % run == 0;
  };
  p.in_runs = in_runs(p.a) && in_runs(p.b);
  return p;
}

}  // namespace kassay::kernels::gemm
