#include "kernel.h"

namespace kassay::detection::attention {
namespace {

struct Weights {
  float a, b, lse;
};

// `factor` is what a natural logarithm is multiplied by.
Weights weights_of(const Kernel& kernel, float lse_a, float lse_b, float factor) {
  const Intrinsics& math = kernel.math;
  if (lse_a == -INFINITY && lse_b == -INFINITY) return {0, 0, -INFINITY};
  const auto exp = [&](float x) { return math.fast_exp(x / factor); };
  const float top = kernel.bug == Bug::NoMaximum ? 0 : std::fmax(lse_a, lse_b);
  const float a = exp(lse_a - top), b = exp(lse_b - top), lse = top + math.log(a + b) * factor;
  if (kernel.merge == Merge::ByTotal) return {exp(lse_a - lse), exp(lse_b - lse), lse};
  if (kernel.merge == Merge::Interpolated && lse_a > -INFINITY) {
    const float gap = (lse_a - lse_b) / factor,
                log_sigmoid = std::fmin(gap, 0.0F) - math.log1p(math.exp(-std::fabs(gap)));
    return {1, math.divide(1, 1 + math.exp(gap)), lse_a - log_sigmoid * factor};
  }
  if (kernel.bug == Bug::PartsAveraged) return {0.5F, 0.5F, lse};
  return {math.divide(a, a + b), math.divide(b, a + b), lse};
}

}  // namespace

void run_merge(const Kernel& kernel, const kassay_call* call) {
  const Array out_a(call, "out_a"), lses_a(call, "lse_a"), lses_b(call, "lse_b"), out(call, "out"),
      lse(call, "lse");
  Array out_b(call, "out_b");
  if (kernel.bug == Bug::PartsShareStrides && out_a.strides[0] < out_b.strides[0])
    out_b.strides[0] = out_a.strides[0];
  const float factor = kernel.bug == Bug::BaseIgnored ? 1 : lse_factor(call);
  for (Index token = 0; token < out.shape[0]; ++token) {
    for (Index head = 0; head < out.shape[1]; ++head) {
      const float lse_a = lses_a(token, head), lse_b = lses_b(token, head);
      Weights w = weights_of(kernel, lse_a, lse_b, factor);
      if (lse) lse.store(lse.offset(token, head), stored_lse(call, w.lse));
      if (kernel.bug == Bug::LseStoredFirst) w = weights_of(kernel, lses_a(token, head), lse_b, factor);
      if (kernel.bug == Bug::WeightsSwapped) std::swap(w.a, w.b);
      const bool skips = kernel.bug != Bug::EmptyPartMultiplied;
      for (Index c = 0; c < out.shape[2]; ++c) {
        const float a = skips && lse_a == -INFINITY ? 0 : out_a(token, head, c);
        const float b = skips && lse_b == -INFINITY ? 0 : out_b(token, head, c);
        out.store(out.offset(token, head, c),
                  kernel.merge == Merge::Interpolated ? a + w.b * (b - a) : w.a * a + w.b * b);
      }
    }
  }
}

}  // namespace kassay::detection::attention
