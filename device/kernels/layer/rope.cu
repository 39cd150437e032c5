// (a, b) becomes (a·cos - b·sin, b·cos + a·sin). A thread reads whole pairs before it writes them, so y may
// be x.
#include "kassay/device/kernels/layer/tensors.h"

namespace kassay::kernels::layer {
namespace {

constexpr int kRopePairs = 8, kRopeThreads = 128;

struct Rope {
  Operand x, table, positions, y;
  Index heads, width, pairs;
  Index rotating, parts;  // A head's first threads rotate, and the rest copy.
  Index threads;
  bool interleaved;
};

__device__ __forceinline__ void rotate(float& a, float& b, float cos, float sin) {
  const float first = fmaf(a, cos, -b * sin);
  b = fmaf(b, cos, a * sin);
  a = first;
}

__global__ void __launch_bounds__(kRopeThreads) rope(Rope in) {
  const Index thread = thread_in_grid();
  if (thread >= in.threads) return;
  const Index row = thread / in.parts, part = thread - row * in.parts;
  const Index token = row / in.heads, head = row - token * in.heads;
  const bool rotates = part < in.rotating, halves = rotates && !in.interleaved;

  // Two packs: one from each half, or two neighbours.
  const Index pair = part * kRopePairs, rotated = 2 * in.pairs;
  const Index low = halves ? pair : rotates ? 2 * pair : rotated + 2 * kRopePairs * (part - in.rotating);
  const Index high = low + (halves ? in.pairs : kRopePairs);
  const Index end = rotates ? rotated : in.width;
  const Index low_count = (halves ? in.pairs : end) - low, high_count = end - high;
  const Index from = in.x.offset(token, head), to = in.y.offset(token, head);
  auto a = in.x.load<kRopePairs>(from + low, low_count), b = in.x.load<kRopePairs>(from + high, high_count);

  if (rotates) {
    const Index angles = in.table.offset(in.positions.integer(token)) + pair;
    const auto cos = in.table.load<kRopePairs>(angles, in.pairs - pair),
               sin = in.table.load<kRopePairs>(angles + in.pairs, in.pairs - pair);
    if (halves) {
#pragma unroll
      for (int i = 0; i < kRopePairs; ++i) rotate(a.x[i], b.x[i], cos.x[i], sin.x[i]);
    } else {
#pragma unroll
      for (int i = 0; i < kRopePairs / 2; ++i) {
        rotate(a.x[2 * i], a.x[2 * i + 1], cos.x[i], sin.x[i]);
        rotate(b.x[2 * i], b.x[2 * i + 1], cos.x[kRopePairs / 2 + i], sin.x[kRopePairs / 2 + i]);
      }
    }
  }
  in.y.store(to + low, a, low_count);
  in.y.store(to + high, b, high_count);
}

kassay_status run_rope(const kassay_call* call) {
  const kassay_tensor& x = tensor(call, "x");
  Rope in{operand(call, "x"), operand(call, "cos_sin"), operand(call, "positions"), operand(call, "y")};
  in.heads = x.shape[1];
  in.width = x.shape[2];
  in.pairs = tensor(call, "cos_sin").shape[1] / 2;
  in.rotating = ceil_div(in.pairs, kRopePairs);
  in.parts = in.rotating + (in.x.data == in.y.data ? 0 : ceil_div(in.width - 2 * in.pairs, 2 * kRopePairs));
  in.threads = x.shape[0] * in.heads * in.parts;
  in.interleaved = parameter(call, "interleaved") != 0;
  if (in.threads == 0) return KASSAY_OK;
  return launch(call, rope, ceil_div(in.threads, kRopeThreads), kRopeThreads, 0, in);
}

const Registration kRope({.op = "rope",
                          .run = run_rope,
                          .convention = "round-once",
                          .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS});

}  // namespace
}  // namespace kassay::kernels::layer
