// y = alpha · (a · a_scale)(b · b_scale)ᵀ + bias, with each expert's b for its own rows. The plain form comes
// first, and takes what the matrix instructions cannot: f32, and scale blocks that end inside an instruction.
#include "kassay/device/kernels/gemm/operands.h"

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

// A block takes a square of y, and goes through k in steps. Its 4 × 2 waves each hold 32 × 64 of the square.
constexpr int kSide = 128, kStep = 32, kWaves = 8, kThreads = kWaves * kWaveSize;
constexpr int kDown = 2, kAcross = 4;  // a wave's tiles
constexpr int kRun = 8;                // elements in 16 bytes
constexpr int kPitch = kStep + kRun;   // keeps the rows of a tile in different banks

// One step of a or of b in shared memory.
template <class T>
struct alignas(16) Panel {
  T values[kSide * kPitch];
  float scales[kStep / kTile][kSide];
};

// The rows of one operand that a block needs.
struct Rows {
  Index expert, first;
  int count;
};

// Fills the tiles that hold any of the rows, with zeros past their ends. Every code is exact in bf16.
template <class T>
__device__ void fetch_values(Panel<T>& panel, const Matrices& x, Rows rows, Index first, Index k) {
  constexpr int kRuns = kStep / kRun;
#pragma unroll 1
  for (int i = threadIdx.x; i < ceil_div(rows.count, kTile) * kTile * kRuns; i += kThreads) {
    const int row = i / kRuns, column = i % kRuns * kRun;
    const Index left = row < rows.count ? k - first - column : 0;
    const Index at = x.offset(rows.expert, rows.first + row, first + column);
    T* to = panel.values + row * kPitch + column;
    if (left >= kRun && !x.holds_codes() && x.column_stride == 1 && is_aligned(x.as<T>() + at, 16)) {
      copy_async(to, x.as<T>() + at);
      continue;
    }
#pragma unroll 1
    for (int j = 0; j < kRun; ++j) to[j] = from_float<T>(j < left ? x.load(at + j * x.column_stride) : 0);
  }
}

// Whether a block of either scale ends with the instruction that begins at column `first`.
__device__ bool ends_block(const Problem& p, Index first) {
  const Index next = first + kTile;
  return next >= p.k || next % p.a_scale.width == 0 || next % p.b_scale.width == 0;
}

template <class T>
__device__ void fetch_scales(Panel<T>& panel, const Problem& p, const Scales& scales, Rows rows,
                             Index first) {
  static_assert(kStep / kTile * kSide <= kThreads);
  const int part = threadIdx.x / kSide, row = threadIdx.x % kSide;
  const Index column = first + part * kTile;
  if (part >= kStep / kTile || column >= p.k || !ends_block(p, column)) return;
  panel.scales[part][row] = row < rows.count ? scales.of(rows.expert, rows.first + row, column) : 0;
}

// With scales, each block of k is summed apart, and joins the total times its two scales.
__device__ __forceinline__ void join(Accumulator& total, Accumulator& sum, const float* by_row,
                                     const float* by_column) {
#pragma unroll
  for (int e = 0; e < kFragmentSize; ++e) {
    total.x[e] += sum.x[e] * (by_row[Accumulator::row(e)] * by_column[Accumulator::column(e)]);
    sum.x[e] = 0;
  }
}

template <class T, bool kScaled>
__global__ void __launch_bounds__(kThreads) multiply_in_tiles(Problem p) {
  __shared__ Panel<T> a_panels[2];
  __shared__ Panel<T> b_panels[2];
  const Index across = ceil_div(p.n, kSide), first_column = blockIdx.x % across * kSide;
  const Band band = p.band(blockIdx.x / across, kSide);
  if (band.first == band.end) return;
  const Rows a_rows{0, band.first, static_cast<int>(band.end - band.first)};
  const Rows b_rows{band.expert, first_column, static_cast<int>(lesser(p.n - first_column, kSide))};
  const int top = wave_id() / 2 * kDown * kTile, left = wave_id() % 2 * kAcross * kTile;
  const auto exists = [&](int i, int j) {
    return top + i * kTile < a_rows.count && left + j * kTile < b_rows.count;
  };

  Accumulator sums[kDown][kAcross] = {};
  Accumulator totals[kDown][kAcross] = {};
  // Each round fetches one step, and multiplies the one before.
  for (Index first = -kStep; first < p.k; first += kStep) {
    const int coming = static_cast<int>((first + kStep) / kStep % 2);
    if (first + kStep < p.k) {
      fetch_values(a_panels[coming], p.a, a_rows, first + kStep, p.k);
      fetch_values(b_panels[coming], p.b, b_rows, first + kStep, p.k);
      if constexpr (kScaled) {
        fetch_scales(a_panels[coming], p, p.a_scale, a_rows, first + kStep);
        fetch_scales(b_panels[coming], p, p.b_scale, b_rows, first + kStep);
      }
    }
    commit_copies();
    const Panel<T>& a = a_panels[1 - coming];
    const Panel<T>& b = b_panels[1 - coming];
#pragma unroll 1
    for (int part = 0; part < kStep / kTile && first >= 0 && first + part * kTile < p.k && exists(0, 0);
         ++part) {
      const bool joins = kScaled && ends_block(p, first + part * kTile);
      FragmentA<T> a_tiles[kDown] = {};
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        if (exists(i, 0)) a_tiles[i] = load_a(a.values + (top + i * kTile) * kPitch + part * kTile, kPitch);
      }
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        if (!exists(0, j)) continue;
        const FragmentB<T> b_tile =
            load_b_transposed(b.values + (left + j * kTile) * kPitch + part * kTile, kPitch);
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          if (!exists(i, j)) continue;
          mma(sums[i][j], a_tiles[i], b_tile);
          if (joins)
            join(totals[i][j], sums[i][j], a.scales[part] + top + i * kTile,
                 b.scales[part] + left + j * kTile);
        }
      }
    }
    wait_copies();
    __syncthreads();
  }

  const float alpha = p.global_scale();
#pragma unroll
  for (int tile = 0; tile < kDown * kAcross; ++tile) {
    const int i = tile / kAcross, j = tile % kAcross;
    if (!exists(i, j)) continue;
#pragma unroll
    for (int e = 0; e < kFragmentSize; ++e) {
      const int row = top + i * kTile + Accumulator::row(e),
                column = left + j * kTile + Accumulator::column(e);
      if (row >= a_rows.count || column >= b_rows.count) continue;
      const float product = kScaled ? totals[i][j].x[e] * alpha : sums[i][j].x[e];
      p.y.store(p.y.offset(0, band.first + row, first_column + column),
                product + p.bias_of(first_column + column));
    }
  }
}

kassay_status run(const kassay_call* call) {
  const Problem p = problem_of(call);
  if (p.m == 0 || p.n == 0 || p.experts == 0) return KASSAY_OK;
  const bool scaled = p.a_scale.data != nullptr || p.b_scale.data != nullptr, half = p.a.dtype == KASSAY_F16;
  if (p.a.dtype == KASSAY_F32 || (half && scaled) || p.a_scale.width % kTile != 0 ||
      p.b_scale.width % kTile != 0) {
    return launch(call, multiply_plainly, p.most_bands(kPlainSide) * ceil_div(p.n, kPlainSide),
                  kPlainSide * kPlainSide, 0, p);
  }
  const auto kernel = scaled ? multiply_in_tiles<Bf16, true>
                      : half ? multiply_in_tiles<F16, false>
                             : multiply_in_tiles<Bf16, false>;
  return launch(call, kernel, p.most_bands(kSide) * ceil_div(p.n, kSide), kThreads, 0, p);
}

constexpr std::uint32_t kFlags = KASSAY_CAPTURABLE | KASSAY_INNER_STRIDES;
const Registration kPlain({.op = "gemm", .run = run, .convention = "round-once", .flags = kFlags});
const Registration kWithScales(
    {.op = "gemm_scaled", .run = run, .convention = "round-once", .flags = kFlags});
const Registration kGrouped({.op = "gemm_grouped", .run = run, .convention = "round-once", .flags = kFlags});

}  // namespace
}  // namespace kassay::kernels::gemm
