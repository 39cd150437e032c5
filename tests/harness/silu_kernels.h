// Host kernels for an f32 silu, which the tests of this folder make go wrong.
#pragma once

#include <cmath>
#include <functional>

#include "kassay/device/discovery.h"
#include "kassay/harness/run_job.h"

namespace kassay::test {

struct Matrix {
  explicit Matrix(const kassay_tensor* tensor)
      : data(static_cast<float*>(tensor->data)),
        rows(tensor->shape[0]),
        columns(tensor->shape[1]),
        stride(tensor->strides[0]) {}
  float& operator()(Index row, Index column) const { return data[row * stride + column]; }

  float* data;
  Index rows, columns, stride;
};

inline void silu(const Matrix& x, const Matrix& y, Index rows) {
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < x.columns; ++j) y(i, j) = x(i, j) / (1 + std::exp(-x(i, j)));
  }
}

using Body = std::function<void(const Matrix& x, const Matrix& y)>;

inline Target target_of(const Body& body, Kernel kernel = {}) {
  kernel.run = [body](const kassay_call& call) {
    body(Matrix(kassay_find_tensor(&call, "x")), Matrix(kassay_find_tensor(&call, "y")));
    return KASSAY_OK;
  };
  return {device::open_device("cpu"), {"test", KASSAY_PLATFORM_HOST, {{"silu", kernel}}}};
}

inline CaseResult run(const std::string& settings, const Body& body, const Kernel& kernel = {}) {
  Target target = target_of(body, kernel);
  return run_job(target, make_job(parse_case("silu/f32/m=5,n=37" + settings), 0));
}

// A right kernel that then does something more.
inline Body and_then(const Body& more) {
  return [more](const Matrix& x, const Matrix& y) {
    silu(x, y, x.rows);
    more(x, y);
  };
}

inline void right(const Matrix& x, const Matrix& y) { silu(x, y, x.rows); }

// Too large to get a decoy in a suite.
inline Job large_job() { return make_job(parse_case("silu/f32/m=300,n=512"), 0); }

}  // namespace kassay::test
