// y = alpha · (a · a_scale)(b · b_scale)ᵀ + bias, with each expert's b for its own rows. The plain form comes
// first, and takes what the tiles do not: f32, scales for 16 bits, scale blocks that end inside an
// instruction, and gaps in y's rows.
#include "kassay/device/kernels/gemm/codes.h"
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
using Large = Tiling<2, 2, 4, 4, 128>;
// Scales that change along k need two accumulators for each result.
using LargeWithBlocks = Tiling<4, 2, 2, 4, 128>;
// With few rows the work is to read b, so blocks are many and their steps long.
using Small = Tiling<1, 4, 1, 1, 512>;
constexpr int kFewRows = 64;

// Only CUDA's copies run ahead.
constexpr int kMostStages = kAmd ? 2 : 3;
// Blocks go down so many bands before they go across, so that those that run together share their rows of a
// and b in the L2 cache.
constexpr unsigned kBandsInGroup = 16;

// Element is the stage's type, or that of its codes.
template <Operand kOperand, class Element, class T, class Shape>
__device__ __forceinline__ auto fragment(Stage<T, Shape>& stage, int line, int part) {
  constexpr int kPitch = Stage<T, Shape>::kPitch;
  if constexpr (sizeof(T) == 1) {
    return load_codes<kOperand, Element>(stage.at(line, 0), kPitch, part);
  } else if constexpr (kOperand == Operand::kA) {
    return load_a(stage.at(line, part * kTile), kPitch);
  } else {
    return load_b_transposed(stage.at(line, part * kTile), kPitch);
  }
}

// A wave's part of y.
template <class Shape>
struct Sums {
  Accumulator tiles[Shape::kDown][Shape::kAcross] = {};

  template <class Element, class T>
  __device__ __forceinline__ void add_products(Stage<T, Shape>& stage, int part) {
    decltype(fragment<Operand::kA, Element>(stage, 0, 0)) a[Shape::kDown];
#pragma unroll
    for (int i = 0; i < Shape::kDown; ++i)
      a[i] = fragment<Operand::kA, Element>(stage, Shape::top() + i * kTile, part);
#pragma unroll
    for (int j = 0; j < Shape::kAcross; ++j) {
      const auto b = fragment<Operand::kB, Element>(stage, Shape::kRows + Shape::left() + j * kTile, part);
#pragma unroll
      for (int i = 0; i < Shape::kDown; ++i) mma(tiles[i][j], a[i], b);
    }
  }

  __device__ __forceinline__ void add_products_of_codes(kassay_dtype dtype, Stage<std::uint8_t, Shape>& stage,
                                                        int first_part, int end) {
    with_code_type(dtype, [&]<class Code>(Code) {
      // Unrolled, the long conversions would only take time to compile.
      [[maybe_unused]] constexpr int kUnrolled = kWidensToF16<Code> ? 4 : 1;
#pragma unroll kUnrolled
      for (int part = first_part; part < end; ++part) add_products<Code>(stage, part);
    });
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

// With kBlocks the scales change along k, and a step has `chunks` lines of them. Other scales wait for the
// end.
template <class T, class Shape, bool kBlocks>
__global__ void __launch_bounds__(Shape::kThreads, 1)
    multiply_in_tiles(Problem p, unsigned bands, unsigned across, int stages, int chunks) {
  constexpr bool kCodes = sizeof(T) == 1;
  constexpr int kStep = Stage<T, Shape>::kStep, kParts = Stage<T, Shape>::kParts;
  const unsigned group = blockIdx.x / across / kBandsInGroup * kBandsInGroup;
  const unsigned place = blockIdx.x - group * across, height = lesser(bands - group, kBandsInGroup);
  const Band band = p.band(group + place % height, Shape::kRows);
  if (band.first == band.end) return;
  const Index first_column = Index{place / height} * Shape::kColumns;
  const Rows a{0, band.first, static_cast<int>(band.end - band.first)};
  const Rows b{band.expert, first_column, static_cast<int>(lesser(p.n - first_column, Shape::kColumns))};
  const bool has_results = Shape::top() < a.count && Shape::left() < b.count;

  // The stages are a ring. Each round refills the one that the round before used, and multiplies the next.
  auto* ring = dynamic_shared<Stage<T, Shape>>();
  auto* scales = reinterpret_cast<float(*)[Shape::kLines]>(ring + stages);
  Feeder<T, Shape, 0, Shape::kRows> of_a(p, p.a, a);
  Feeder<T, Shape, Shape::kRows, Shape::kColumns> of_b(p, p.b, b);
  const int chunk_parts = kBlocks ? kParts / chunks : kParts;
  const auto fetch_scales = [&](int stage, Index first) {
    of_a.fetch_scales(p.a_scale, scales + stage * chunks, first, chunk_parts * kTile, chunks);
    of_b.fetch_scales(p.b_scale, scales + stage * chunks, first, chunk_parts * kTile, chunks);
  };
  if constexpr (kCodes && !kBlocks) fetch_scales(0, 0);

  Sums<Shape> totals, block;
  const int ahead = (stages - 1) * kStep;
  int refilled = 0;
  for (Index first = -ahead; first < p.k; first += kStep) {
    const int next = refilled + 1 == stages ? 0 : refilled + 1;
    if (first >= 0) {
      if (stages < kMostStages) wait_copies<0>();
      wait_copies<kMostStages - 2>();
      __syncthreads();
    }
    if (first + ahead < p.k) {
      of_a.fetch(ring[refilled], first + ahead);
      of_b.fetch(ring[refilled], first + ahead);
      if constexpr (kBlocks) fetch_scales(refilled, first + ahead);
    }
    commit_copies();
    refilled = next;
    if (first < 0 || !has_results) continue;
    if constexpr (kCodes) {
      const int parts = ceil_div(static_cast<int>(lesser(p.k - first, kStep)), kTile);
#pragma unroll 1
      for (int part = 0, line = next * chunks; part < parts; part += chunk_parts, ++line) {
        const int end = lesser(part + chunk_parts, parts);
        block.add_products_of_codes(p.a.dtype, ring[next], part, end);
        if (kBlocks && p.ends_block(first + end * kTile)) totals.take(block, scales[line]);
      }
    } else {
#pragma unroll
      for (int part = 0; part < kParts; ++part) totals.template add_products<T>(ring[next], part);
    }
  }

  __syncthreads();
  if constexpr (kCodes && !kBlocks) totals.take(block, scales[0]);
  using Patch = typename Sums<Shape>::Patch;
  static_assert(Shape::kThreads / kWaveSize * sizeof(Patch) <= 2 * sizeof(*ring));
  if (has_results) totals.store(p, a, b, dynamic_shared<Patch>()[wave_id()]);
}

// What a tiling needs of shared memory, and how many stages of it the device has room for.
template <class T, class Shape>
struct Ring {
  int chunks;
  std::size_t stage_bytes;
  int stages;

  explicit Ring(const Problem& p)
      : chunks(sizeof(T) == 1 ? static_cast<int>(ceil_div(Stage<T, Shape>::kStep, p.span)) : 0),
        stage_bytes(sizeof(Stage<T, Shape>) + sizeof(float) * chunks * Shape::kLines),
        stages(static_cast<int>(lesser(max_shared_bytes() / stage_bytes, std::size_t{kMostStages}))) {}
};

template <class T, class Shape, bool kBlocks>
kassay_status launch_tiles(const kassay_call* call, const Problem& p) {
  const Ring<T, Shape> ring(p);
  if (ring.stages < 2) return decline(call, "the device has too little shared memory");
  const Index bands = p.most_bands(Shape::kRows), across = ceil_div(p.n, Shape::kColumns);
  return launch(call, multiply_in_tiles<T, Shape, kBlocks>, bands * across, Shape::kThreads,
                ring.stages * ring.stage_bytes, p, bands, across, ring.stages, ring.chunks);
}

template <class T, bool kBlocks = false>
kassay_status choose_tiles(const kassay_call* call, const Problem& p) {
  // Its long steps hold many short blocks' scales, which may not fit twice.
  if (lesser(p.m / p.experts, p.n) <= kFewRows && Ring<T, Small>(p).stages >= 2)
    return launch_tiles<T, Small, kBlocks>(call, p);
  return launch_tiles<T, std::conditional_t<kBlocks, LargeWithBlocks, Large>, kBlocks>(call, p);
}

kassay_status run(const kassay_call* call) {
  const Problem p = problem_of(call);
  if (p.m == 0 || p.n == 0 || p.experts == 0) return KASSAY_OK;
  const bool scaled = p.a_scale.data != nullptr || p.b_scale.data != nullptr;
  if (p.a.dtype == KASSAY_F32 || (scaled && !p.a.holds_codes()) || p.span < kTile ||
      !has_unit_inner_stride(tensor(call, "y"))) {
    return launch(call, multiply_plainly, p.most_bands(kPlainSide) * ceil_div(p.n, kPlainSide),
                  kPlainSide * kPlainSide, 0, p);
  }
  if (p.a.dtype == KASSAY_F16) return choose_tiles<F16>(call, p);
  if (p.a.dtype == KASSAY_BF16) return choose_tiles<Bf16>(call, p);
  return p.span < p.k ? choose_tiles<std::uint8_t, true>(call, p) : choose_tiles<std::uint8_t>(call, p);
}

constexpr std::uint32_t kFlags = KASSAY_CAPTURABLE | KASSAY_INNER_STRIDES;
const Registration kPlain({.op = "gemm", .run = run, .convention = "round-once", .flags = kFlags});
const Registration kWithScales(
    {.op = "gemm_scaled", .run = run, .convention = "round-once", .flags = kFlags});
const Registration kGrouped({.op = "gemm_grouped", .run = run, .convention = "round-once", .flags = kFlags});

}  // namespace
}  // namespace kassay::kernels::gemm
