// Merges the partial results of the units that the schedule cut. Each piece but the first brings threads, and
// each thread has eight loads in flight, so a unit of a hundred pieces takes no longer than fifty of two.
#include "kassay/device/kernels/mla/results.h"

namespace kassay::kernels::mla {
namespace {

constexpr int kJoinThreads = 256, kJoinWaves = kJoinThreads / kWaveSize;
constexpr int kLoads = 8;
using Floats = Pack<float, Partials::kColumns>;

// Σ 2^(lse - top) · values, and the sum of those weights.
template <int kPacks>
struct Weighted {
  float top = -INFINITY, total = 0;
  Floats sums[kPacks] = {};

  // Returns what to take from an LSE.
  __device__ __forceinline__ float raise_top(float higher) {
    const float base = base_of(higher), factor = fast_exp2(top - base);
    top = higher;
    total *= factor;
    for (Floats& pack : sums) {
      for (float& sum : pack.x) sum *= factor;
    }
    return base;
  }

  __device__ __forceinline__ void add(float weight, const Floats (&values)[kPacks]) {
    total += weight;
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      for (int i = 0; i < Partials::kColumns; ++i)
        sums[pack].x[i] = fmaf(weight, values[pack].x[i], sums[pack].x[i]);
    }
  }

  // With the lanes that are a multiple of `span` away.
  __device__ __forceinline__ void add_up(int span) {
    if (span == kWaveSize) return;
    float highest = top;
    for (int mask = span; mask < kWaveSize; mask *= 2) highest = fmaxf(highest, shuffle_xor(highest, mask));
    raise_top(highest);
    for (int mask = span; mask < kWaveSize; mask *= 2) {
      total += shuffle_xor(total, mask);
      for (Floats& pack : sums) {
        for (float& sum : pack.x) sum += shuffle_xor(sum, mask);
      }
    }
  }
};

// A wave's task is kPacks runs of packs of a row. If a run is shorter than the wave, groups of lanes share
// out the pieces.
template <int kPacks>
class Joiner {
 public:
  __device__ __forceinline__ Joiner(const Join& join, Cut cut) : join_(join), cut_(cut) {
    while (kPacks == 1 && groups() < kWaveSize && groups() * kBatch < cut.pieces) ++group_bits_;
  }

  __device__ __forceinline__ void run() const {
    const int task_columns = kPacks * span() * Partials::kColumns, waves = int(gridDim.y) * kJoinWaves;
    int row_bits = 0;
    while (task_columns << row_bits < join_.partials.width) ++row_bits;
#pragma unroll 1
    for (int task = (cut_.piece - 1) * waves + int(blockIdx.y) * kJoinWaves + wave_id();
         task < cut_.rows << row_bits; task += (cut_.pieces - 1) * waves) {
      const int row = task >> row_bits;
      const int column =
          (task - (row << row_bits)) * task_columns + (lane_id() & (span() - 1)) * Partials::kColumns;
      Weighted<kPacks> all = read(row, column);
      all.add_up(span());
      if (group() == 0) write(all, row, column);
    }
  }

 private:
  static constexpr int kBatch = kLoads / kPacks, kPackStride = kWaveSize * Partials::kColumns;

  __device__ int groups() const { return 1 << group_bits_; }
  __device__ int span() const { return kWaveSize >> group_bits_; }
  __device__ int group() const { return (lane_id() << group_bits_) / kWaveSize; }

  __device__ __forceinline__ Weighted<kPacks> read(int row, int column) const {
    const Partials& from = join_.partials;
    const int first_block = int(blockIdx.x) - cut_.piece * join_.lanes;
    Weighted<kPacks> result;
#pragma unroll 1
    for (int first = group(); first < cut_.pieces; first += kBatch * groups()) {
      float lses[kBatch], highest = result.top;
      Floats values[kBatch][kPacks] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int piece = first + i * groups();
        const int at = from.row(first_block + (piece == 0 ? int(gridDim.x) : piece * join_.lanes), row);
        lses[i] = piece < cut_.pieces ? from.lses[at] : -INFINITY;
#pragma unroll
        for (int pack = 0; pack < kPacks; ++pack) {
          if (piece < cut_.pieces && column + pack * kPackStride < from.width)
            values[i][pack] =
                load_pack<Partials::kColumns>(from.values + (at * from.width + column) + pack * kPackStride);
        }
      }
      for (const float lse : lses) highest = fmaxf(highest, lse);
      const float base = result.raise_top(highest);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (lses[i] != -INFINITY) result.add(fast_exp2(lses[i] - base), values[i]);  // Else they may be NaN.
      }
    }
    return result;
  }

  __device__ __forceinline__ void write(Weighted<kPacks> all, int row, int column) const {
    const Results& to = join_.to;
    const int token = join_.heads.quotient(cut_.first_row + row),
              head = join_.heads.remainder(cut_.first_row + row);
    const float reciprocal = all.total == 0 ? 0.0F : 1.0F / all.total;
    const std::int64_t start = to.out.offset(token, 0, head) + column;
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      for (float& sum : all.sums[pack].x) sum *= reciprocal;
      store_floats(to.dtype, to.out.data, start + pack * kPackStride, all.sums[pack],
                   int(to.out.shape[3]) - column - pack * kPackStride);
    }
    if (column == 0 && to.lse.data != nullptr)
      *to.lse.at(token, 0, head) = all.total == 0 ? to.empty_lse : (all.top + log2f(all.total)) * to.per_log2;
  }

  const Join& join_;
  Cut cut_;
  int group_bits_ = 0;
};

__global__ void __launch_bounds__(kJoinThreads, 4) join_pieces(Join join) {
  await_earlier_kernels();
  const Cut cut = join.cuts[blockIdx.x];
  if (cut.rows == 0) return;
  if (cut.pieces == 2) {
    Joiner<4>(join, cut).run();
  } else if (cut.pieces <= 4) {
    Joiner<2>(join, cut).run();
  } else {
    Joiner<1>(join, cut).run();
  }
}

}  // namespace

kassay_status launch_join(const kassay_call* call, const Join& join, Extent grid) {
  return launch_overlapped(call, join_pieces, grid, kJoinThreads, 0, join);
}

}  // namespace kassay::kernels::mla
