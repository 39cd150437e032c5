// (a, b) becomes (a·cos - b·sin, b·cos + a·sin). A thread reads whole pairs before it writes them, so y may
// be x.
#include <initializer_list>

#include "kassay/device/kernels/activation/operands.h"
#include "kassay/device/kernels/layer/tensors.h"

namespace kassay::kernels::layer {
namespace {

// A thread's heads share its angles and its arithmetic on indices.
constexpr int kRopePairs = 8, kRopeHeads = 2, kRopeThreads = 128;

struct Rope {
  Operand x, table, positions, y;
  Index tokens;
  int heads, width, pairs;
  int rotating, parts;  // A head's first threads rotate, and the rest copy.
  bool interleaved;
};

__device__ __forceinline__ void rotate(float& a, float& b, float cos, float sin) {
  const float first = fmaf(a, cos, -b * sin);
  b = fmaf(b, cos, a * sin);
  a = first;
}

// With a type for the table, every pack is whole and aligned. Void takes any table, but waits for the cosines
// before it asks for the sines.
template <class T, class Table>
__global__ void __launch_bounds__(kRopeThreads) rope(Rope in) {
  constexpr bool kAligned = !std::is_void_v<Table>;
  const Index token = row_in_grid();
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
  const auto first_head = static_cast<int>(thread / in.parts) * kRopeHeads,
             part = static_cast<int>(thread % in.parts);
  if (token >= in.tokens || first_head >= in.heads) return;
  const bool rotates = part < in.rotating, halves = rotates && !in.interleaved;
  const auto count = []([[maybe_unused]] int left) {
    if constexpr (kAligned) {
      return Whole{};
    } else {
      return left;
    }
  };

  // Two packs: one from each half, or two neighbours.
  const int pair = part * kRopePairs, rotated = 2 * in.pairs;
  const int low = halves ? pair : rotates ? 2 * pair : rotated + 2 * kRopePairs * (part - in.rotating);
  const int high = low + (halves ? in.pairs : kRopePairs);
  const int end = rotates ? rotated : in.width;
  const auto low_count = count((halves ? in.pairs : end) - low), high_count = count(end - high);
  const Index position = in.positions.integer(token);
  // A head past the end is the last one again: without branches all loads fly at once.
  Pack<T, kRopePairs> lows[kRopeHeads], highs[kRopeHeads];
#pragma unroll
  for (int h = 0; h < kRopeHeads; ++h) {
    const T* from =
        static_cast<const T*>(in.x.data) + in.x.offset(token, lesser(first_head + h, in.heads - 1));
    lows[h] = load_pack<kRopePairs>(from + low, low_count);
    highs[h] = load_pack<kRopePairs>(from + high, high_count);
  }
  // The angles are asked for before x is used, so that both fly at once.
  Pack<float, kRopePairs> cos{}, sin{};
  if (rotates) {
    const auto angles = [&](int column) {
      const Index at = in.table.offset(position) + column;
      if constexpr (kAligned) {
        return to_float(load_pack<kRopePairs>(static_cast<const Table*>(in.table.data) + at));
      } else {
        return in.table.load<kRopePairs>(at, in.pairs - pair);
      }
    };
    cos = angles(pair);
    sin = angles(in.pairs + pair);
  }

#pragma unroll
  for (int h = 0; h < kRopeHeads; ++h) {
    auto a = to_float(lows[h]), b = to_float(highs[h]);
    if (halves) {
#pragma unroll
      for (int i = 0; i < kRopePairs; ++i) rotate(a.x[i], b.x[i], cos.x[i], sin.x[i]);
    } else if (rotates) {
#pragma unroll
      for (int i = 0; i < kRopePairs / 2; ++i) {
        rotate(a.x[2 * i], a.x[2 * i + 1], cos.x[i], sin.x[i]);
        rotate(b.x[2 * i], b.x[2 * i + 1], cos.x[kRopePairs / 2 + i], sin.x[kRopePairs / 2 + i]);
      }
    }
    if (first_head + h >= in.heads) return;
    T* to = static_cast<T*>(in.y.data) + in.y.offset(token, first_head + h);
    store_pack(to + low, from_float<T>(a), low_count);
    store_pack(to + high, from_float<T>(b), high_count);
  }
}

kassay_status run_rope(const kassay_call* call) {
  const kassay_tensor& x = tensor(call, "x");
  if (x.shape[1] * x.shape[2] > INT32_MAX / 2) return decline(call, "a token has 2^30 or more elements");
  Rope in{operand(call, "x"), operand(call, "cos_sin"), operand(call, "positions"), operand(call, "y")};
  in.tokens = x.shape[0];
  in.heads = static_cast<int>(x.shape[1]);
  in.width = static_cast<int>(x.shape[2]);
  in.pairs = static_cast<int>(tensor(call, "cos_sin").shape[1] / 2);
  in.rotating = ceil_div(in.pairs, kRopePairs);
  in.parts = in.rotating + (in.x.data == in.y.data ? 0 : ceil_div(in.width - 2 * in.pairs, 2 * kRopePairs));
  in.interleaved = parameter(call, "interleaved") != 0;
  if (in.tokens * in.heads * in.parts == 0) return KASSAY_OK;
  bool aligned = in.pairs % kRopePairs == 0 && in.width % (2 * kRopePairs) == 0;
  for (const char* name : {"x", "cos_sin", "y"})
    aligned = aligned && has_aligned_runs(call, name, kRopePairs);
  return dispatch<F16, Bf16, float>(call, x.dtype, [&]<class T>(T) {
    const auto kernel = aligned && in.table.dtype == KASSAY_F32 ? rope<T, float>
                        : aligned && in.table.dtype == x.dtype  ? rope<T, T>
                                                                : rope<T, void>;
    return launch_over_rows(call, kernel, kRopeThreads, in.tokens, ceil_div(in.heads, kRopeHeads) * in.parts,
                            in);
  });
}

const Registration kRope({.op = "rope",
                          .run = run_rope,
                          .convention = "round-once",
                          .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS});

}  // namespace
}  // namespace kassay::kernels::layer
