// y = alpha · (a · a_scale)(b · b_scale)ᵀ + bias, with each expert's b for its own rows. The plain form comes
// first, and takes what the tiles do not: f32, scale blocks that end inside an instruction, and gaps in y's
// rows.
#include "kassay/device/kernels/gemm/stage.h"

namespace kassay::kernels::gemm {
namespace {

constexpr int kPlainSide = 16;

// One thread for each result.
__global__ void __launch_bounds__(kPlainSide* kPlainSide) multiply_plainly(Problem p) {
  const Index across = ceil_div(p.n, kPlainSide);
  const Band band = p.band(blockIdx.x / across, kPlainSide);
  const Index row = band.first + threadIdx.x / kPlainSide;
  const Index column = blockIdx.x % across * kPlainSide + threadIdx.x % kPlainSide;
  if (row >= band.end || column >= p.n) return;
  float total = 0;
  for (Index first = 0; first < p.k;) {
    const Index left =
        lesser(p.a_scale.width - first % p.a_scale.width, p.b_scale.width - first % p.b_scale.width);
    const Index end = lesser(first + left, p.k);
    float sum = 0;
#pragma unroll 1
    for (Index i = first; i < end; ++i)
      sum = fmaf(p.a.load(p.a.offset(0, row, i)), p.b.load(p.b.offset(band.expert, column, i)), sum);
    total += sum * (p.a_scale.of(0, row, first) * p.b_scale.of(band.expert, column, first));
    first = end;
  }
  p.y.store(p.y.offset(0, row, column), total * p.global_scale() + p.bias_of(column));
}

// A wave of 64 × 64 uses each fragment four times, which shared memory can keep up with.
using Large = Tiling<2, 2, 4, 4, 64>;
// Scales need two accumulators for each result.
using LargeWithScales = Tiling<4, 2, 2, 4, 64>;
// With few rows the work is to read b, so blocks are many and their steps long.
using Small = Tiling<2, 2, 1, 1, 256>;
constexpr int kFewRows = 64;

// Only CUDA's copies run ahead.
constexpr int kMostStages = kAmd ? 2 : 3;
// Blocks go down so many bands before they go across, so that those that run together share their rows of a
// and b in the L2 cache.
constexpr unsigned kBandsInGroup = 16;

// A wave's part of y.
template <class Shape>
struct Sums {
  Accumulator tiles[Shape::kDown][Shape::kAcross] = {};

  template <class Source>
  __device__ __forceinline__ void add_products(Source& stage, int part) {
    const auto* a = stage.at(Shape::top(), part * kTile);
    const auto* b = stage.at(Shape::kRows + Shape::left(), part * kTile);
    decltype(load_a(a, 0)) a_tiles[Shape::kDown];
#pragma unroll
    for (int i = 0; i < Shape::kDown; ++i) a_tiles[i] = load_a(a + i * kTile * Shape::kPitch, Shape::kPitch);
#pragma unroll
    for (int j = 0; j < Shape::kAcross; ++j) {
      const auto b_tile = load_b_transposed(b + j * kTile * Shape::kPitch, Shape::kPitch);
#pragma unroll
      for (int i = 0; i < Shape::kDown; ++i) mma(tiles[i][j], a_tiles[i], b_tile);
    }
  }

  // Adds the sums of one block of k, each times its two scales, and clears them.
  __device__ __forceinline__ void take(Sums& block, const float* scales) {
    const float* by_row = scales + Shape::top();
    const float* by_column = scales + Shape::kRows + Shape::left();
#pragma unroll
    for (int tile = 0; tile < Shape::kDown * Shape::kAcross; ++tile) {
      const int i = tile / Shape::kAcross, j = tile % Shape::kAcross;
#pragma unroll
      for (int e = 0; e < kFragmentSize; ++e) {
        const float scale =
            by_row[i * kTile + Accumulator::row(e)] * by_column[j * kTile + Accumulator::column(e)];
        tiles[i][j].x[e] = fmaf(block.tiles[i][j].x[e], scale, tiles[i][j].x[e]);
        block.tiles[i][j].x[e] = 0;
      }
    }
  }

  // Each row of tiles passes through shared memory, so that neighbouring lanes store neighbouring packs.
  static constexpr int kPack = 4, kWidth = Shape::kAcross * kTile;
  using Patch = float[kTile][kWidth + 8];

  __device__ __forceinline__ void store(const Problem& p, Rows a, Rows b, Patch& patch) const {
    constexpr int kLanesAcross = kWidth / kPack;
    const int own = lane_id() % kLanesAcross * kPack, left = b.count - Shape::left() - own;
    const Index column = b.first + Shape::left() + own;
    const float alpha = p.global_scale();
    float bias[kPack];
#pragma unroll
    for (int c = 0; c < kPack; ++c) bias[c] = c < left ? p.bias_of(column + c) : 0;
#pragma unroll
    for (int i = 0; i < Shape::kDown; ++i) {
#pragma unroll
      for (int j = 0; j < Shape::kAcross; ++j) {
#pragma unroll
        for (int e = 0; e < kFragmentSize; ++e)
          patch[Accumulator::row(e)][j * kTile + Accumulator::column(e)] = tiles[i][j].x[e];
      }
      sync_wave();
      const int top = Shape::top() + i * kTile;
#pragma unroll 1
      for (int row = lane_id() / kLanesAcross; row < lesser(a.count - top, kTile);
           row += kWaveSize / kLanesAcross) {
        Pack<float, kPack> y;
#pragma unroll
        for (int c = 0; c < kPack; ++c) y.x[c] = patch[row][own + c] * alpha + bias[c];
        store_floats(p.y.dtype, p.y.data, p.y.offset(0, a.first + top + row, column), y, left);
      }
      sync_wave();
    }
  }
};

template <class T, class Shape, bool kScaled>
__global__ void __launch_bounds__(Shape::kThreads, 1)
    multiply_in_tiles(Problem p, unsigned bands, unsigned across, int stages) {
  const unsigned group = blockIdx.x / across / kBandsInGroup * kBandsInGroup;
  const unsigned place = blockIdx.x - group * across, height = lesser(bands - group, kBandsInGroup);
  const Band band = p.band(group + place % height, Shape::kRows);
  if (band.first == band.end) return;
  const Index first_column = Index{place / height} * Shape::kColumns;
  const Rows a{0, band.first, static_cast<int>(band.end - band.first)};
  const Rows b{band.expert, first_column, static_cast<int>(lesser(p.n - first_column, Shape::kColumns))};
  const bool has_results = Shape::top() < a.count && Shape::left() < b.count;

  // The stages are a ring. Each round refills the one that the round before used, and multiplies the next.
  auto* ring = dynamic_shared<Stage<T, Shape, kScaled>>();
  Feeder<T, Shape, kScaled, 0, Shape::kRows> of_a(p, p.a, p.a_scale, a);
  Feeder<T, Shape, kScaled, Shape::kRows, Shape::kColumns> of_b(p, p.b, p.b_scale, b);
  Sums<Shape> totals, block;
  const int ahead = (stages - 1) * Shape::kStep;
  int refilled = 0;
  for (Index first = -ahead; first < p.k; first += Shape::kStep) {
    const int next = refilled + 1 == stages ? 0 : refilled + 1;
    if (first >= 0) {
      stages == kMostStages ? wait_copies<kMostStages - 2>() : wait_copies<0>();
      if constexpr (kScaled) {
        of_a.widen(ring[next]);
        of_b.widen(ring[next]);
      }
      __syncthreads();
    }
    if (first + ahead < p.k) {
      of_a.fetch(ring[refilled], first + ahead);
      of_b.fetch(ring[refilled], first + ahead);
    }
    commit_copies();
    refilled = next;
    if (first < 0 || !has_results) continue;
#pragma unroll
    for (int part = 0; part < Shape::kParts; ++part) {
      if constexpr (kScaled) {
        block.add_products(ring[next], part);
        if (p.ends_block(first + part * kTile)) totals.take(block, ring[next].scales[part]);
      } else {
        totals.add_products(ring[next], part);
      }
    }
  }

  __syncthreads();
  using Patch = typename Sums<Shape>::Patch;
  static_assert(Shape::kThreads / kWaveSize * sizeof(Patch) <= 2 * sizeof(*ring));
  if (has_results) totals.store(p, a, b, dynamic_shared<Patch>()[wave_id()]);
}

template <class T, class Shape, bool kScaled>
kassay_status launch_tiles(const kassay_call* call, const Problem& p) {
  constexpr std::size_t kBytes = sizeof(Stage<T, Shape, kScaled>);
  const int stages = static_cast<int>(lesser(max_shared_bytes() / kBytes, std::size_t{kMostStages}));
  const Index bands = p.most_bands(Shape::kRows), across = ceil_div(p.n, Shape::kColumns);
  return launch(call, multiply_in_tiles<T, Shape, kScaled>, bands * across, Shape::kThreads, stages * kBytes,
                p, bands, across, stages);
}

template <class T, bool kScaled>
kassay_status choose_tiles(const kassay_call* call, const Problem& p) {
  if (lesser(p.m / p.experts, p.n) <= kFewRows) return launch_tiles<T, Small, kScaled>(call, p);
  return launch_tiles<T, std::conditional_t<kScaled, LargeWithScales, Large>, kScaled>(call, p);
}

kassay_status run(const kassay_call* call) {
  const Problem p = problem_of(call);
  if (p.m == 0 || p.n == 0 || p.experts == 0) return KASSAY_OK;
  const bool scaled = p.a_scale.data != nullptr || p.b_scale.data != nullptr || p.a.holds_codes();
  const bool half = p.a.dtype == KASSAY_F16;
  if (p.a.dtype == KASSAY_F32 || (half && scaled) || p.span < kTile ||
      !has_unit_inner_stride(tensor(call, "y"))) {
    return launch(call, multiply_plainly, p.most_bands(kPlainSide) * ceil_div(p.n, kPlainSide),
                  kPlainSide * kPlainSide, 0, p);
  }
  if (scaled) return choose_tiles<Bf16, true>(call, p);
  return half ? choose_tiles<F16, false>(call, p) : choose_tiles<Bf16, false>(call, p);
}

constexpr std::uint32_t kFlags = KASSAY_CAPTURABLE | KASSAY_INNER_STRIDES;
const Registration kPlain({.op = "gemm", .run = run, .convention = "round-once", .flags = kFlags});
const Registration kWithScales(
    {.op = "gemm_scaled", .run = run, .convention = "round-once", .flags = kFlags});
const Registration kGrouped({.op = "gemm_grouped", .run = run, .convention = "round-once", .flags = kFlags});

}  // namespace
}  // namespace kassay::kernels::gemm
