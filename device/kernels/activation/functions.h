// The activation functions in fp32, without branches. u is 2^-24.
#pragma once

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels {

// x / (1 + 2^exponent). Far down the negative tail the power is Inf and the result -0.
__device__ __forceinline__ float times_sigmoid(float x, float exponent) {
  return x * fast_rcp(1.0F + fast_exp2(exponent));
}

struct Silu {
  __device__ float operator()(float x) const { return times_sigmoid(x, x * -kLog2E); }
};

struct GeluQuick {
  __device__ float operator()(float x) const {
    constexpr auto kSlope = static_cast<float>(-1.702 * 1.4426950408889634);  // times log2(e)
    return times_sigmoid(x, x * kSlope);
  }
};

// (x/2)(1 + tanh a) = x / (1 + e^(-2a)), which does not cancel. a = sqrt(2/pi)(x + 0.044715 x^3).
struct GeluTanh {
  __device__ float operator()(float x) const {
    constexpr double kScale = -2 * 0.7978845608028654 * 1.4426950408889634;  // -2 sqrt(2/pi) log2(e)
    constexpr auto kLinear = static_cast<float>(kScale);
    constexpr auto kCubic = static_cast<float>(kScale * 0.044715);
    return times_sigmoid(x, x * fmaf(x * x, kCubic, kLinear));
  }
};

// x Phi(x) = max(x, 0) - t Phi(-t), with t = |x| and Phi(-t) = 2^P(t).
//
// P is a weighted minimax fit (Lawson's iteration) of log2 Phi(-t) on [0, 13], with P(0) = -1, refitted after
// rounding each coefficient to fp32. It misses Phi(-t) by at most 0.15 u and by at most 0.03%.
// Past 13 the power underflows to zero.
struct Gelu {
  __device__ float operator()(float x) const {
    const float t = fminf(fabsf(x), 14.0F);
    float p = -2.82746708e-11F;
    p = fmaf(p, t, 1.98347228e-09F);
    p = fmaf(p, t, -6.00622982e-08F);
    p = fmaf(p, t, 1.0267438e-06F);
    p = fmaf(p, t, -1.08325366e-05F);
    p = fmaf(p, t, 7.12065957e-05F);
    p = fmaf(p, t, -0.000255777733F);
    p = fmaf(p, t, -5.18625275e-05F);
    p = fmaf(p, t, 0.00700719794F);
    p = fmaf(p, t, -0.0524780303F);
    p = fmaf(p, t, -0.459210426F);
    p = fmaf(p, t, -1.15110517F);
    p = fmaf(p, t, -1.0F);
    return fmaf(-t, fast_exp2(p), x < 0.0F ? -0.0F : x);  // The select keeps NaN.
  }
};

}  // namespace kassay::kernels
