// FlashAttention-2 (Dao, 2023), for aligned 16-bit heads of up to kWidth columns. For each tile of keys:
//
//   s = scale · q·Kᵀ     top' = max(top, s)     p = exp(s - top')     f = exp(top - top')
//   sum = f·sum + Σ p    out = f·out + p·V
//
// and at the end out is divided by sum. Each wave has rows of its own, so s, p and out stay in its registers.
// V is on its way to shared memory during the first product, and the next K during the second.
#pragma once

#include "kassay/device/kernels/attention/code_table.h"
#include "kassay/device/kernels/attention/work.h"

namespace kassay::kernels::attention {

// A tile of sums that is laid out as a left operand, so that one product feeds the next.
struct Sums : Fragment<float, Operand::kA> {
  // A lane has parts of this many rows, and shares each with three other lanes.
  static constexpr int kLaneRows = kFragmentSize / 4, kLaneStep = kAmd ? 16 : 1;
  __device__ static constexpr int lane_row(int i) { return i / 2 % kLaneRows; }

  template <class Combine>
  __device__ __forceinline__ static float along_row(float x, Combine combine) {
    x = combine(x, shuffle_xor(x, kLaneStep));
    return combine(x, shuffle_xor(x, 2 * kLaneStep));
  }

  // NVIDIA's accumulators have that layout. AMD's have its transpose, so there this takes Bᵀ·Aᵀ.
  template <class T>
  __device__ __forceinline__ void add_product(const FragmentA<T>& a, const FragmentB<T>& b) {
    auto c = bit_cast<Accumulator>(*this);
    if constexpr (kAmd) {
      mma(c, bit_cast<FragmentA<T>>(b), bit_cast<FragmentB<T>>(a));
    } else {
      mma(c, a, b);
    }
    *this = bit_cast<Sums>(c);
  }
};

// Each of kWaves waves has kRowTiles tiles of 16 rows, and takes kKeys keys at a time.
template <class T, int kWidth, int kWaves, int kRowTiles, int kKeys>
class FlashBlock {
 public:
  static constexpr int kThreads = kWaves * kWaveSize, kRows = kWaves * kRowTiles * kTile;
  // Other blocks have no registers to spare for decoding.
  static constexpr bool kTakesFp8 = kWaves == 1;

  // The padding of rows avoids bank conflicts.
  static constexpr int kStride = kWidth + 8;
  struct alignas(16) Shared {
    T q[kRows][kStride], k[kKeys][kStride], v[kKeys][kStride];
    std::int64_t q_offsets[kRows];
    std::int64_t k_offsets[kKeys], v_offsets[2][kKeys];  // The next tile's are found while V is read.
    KeyRange visible[kRows];
    CodeTable<T> codes;
  };

  __device__ __forceinline__ FlashBlock(const Attention& a, const Work& work)
      : a_(a), work_(work), shared_(*dynamic_shared<Shared>()), scale_(work.scale()) {
    for_lane_rows([&](int r, int j) { top_[r][j] = -INFINITY; });
  }

  __device__ __forceinline__ void run() {
    const KeyRange keys = work_.keys(kKeys);
    const KeyRange seen_by_all{work_.visible(work_.rows() - 1).begin, work_.visible(0).end};
    const bool has_rows = first_row(0) < work_.rows();
    begin(keys);
    for (int first = keys.begin, turn = 0; first < keys.end; first += kKeys, turn ^= 1) {
      Scores s = {};
      await_copies();
      fetch(shared_.v, a_.v, shared_.v_offsets[turn]);
      find_keys(first + kKeys, keys.end, turn ^ 1);
      if (has_rows) score(s);

      await_copies();
      if (first + kKeys < keys.end) fetch(shared_.k, a_.k, shared_.k_offsets);
      if (!has_rows) continue;
      // Most tiles need no mask, and then the scale costs nothing: it joins the subtraction.
      const bool is_plain = a_.cap == 0 && first >= seen_by_all.begin && first + kKeys <= seen_by_all.end;
      if (!is_plain) scale_and_mask(s, first);
      weigh(s, is_plain ? scale_ : 1.0F);
      add_values(s);
    }
    wait_copies();
    if (has_rows) finish();
  }

 private:
  static constexpr int kKeyTiles = kKeys / kTile, kColumnTiles = kWidth / kTile;
  using Scores = Sums[kRowTiles][kKeyTiles];

  __device__ static int first_row(int r) { return (wave_id() * kRowTiles + r) * kTile; }
  __device__ static int row_of(int r, int j) { return first_row(r) + Sums::row(2 * j); }

  // For this lane's j-th row of each tile r.
  template <class Body>
  __device__ __forceinline__ static void for_lane_rows(Body body) {
#pragma unroll
    for (int n = 0; n < kRowTiles * Sums::kLaneRows; ++n) body(n / Sums::kLaneRows, n % Sums::kLaneRows);
  }

  // For this lane's elements of its j-th row, and their columns.
  template <int kTiles, class Body>
  __device__ __forceinline__ static void for_row(Sums (&tiles)[kTiles], int j, Body body) {
#pragma unroll
    for (int n = 0; n < kTiles * kFragmentSize; ++n) {
      const int t = n / kFragmentSize, i = n % kFragmentSize;
      if (Sums::lane_row(i) == j) body(tiles[t].x[i], t * kTile + Sums::column(i));
    }
  }

  __device__ __forceinline__ void begin(KeyRange keys) {
    if (const int row = int(threadIdx.x); row < kRows) {
      shared_.q_offsets[row] = work_.offset_in(a_.q, row);
      shared_.visible[row] = work_.visible(row);
    }
    find_keys(keys.begin, keys.end, 0);
    if constexpr (kTakesFp8) shared_.codes.fill(a_.k.dtype);
    __syncthreads();
    copy_rows(shared_.q, a_.q.data, shared_.q_offsets, a_.k.width);
    fetch(shared_.k, a_.k, shared_.k_offsets);
  }

  __device__ __forceinline__ void find_keys(int first, int end, int turn) {
#pragma unroll 1
    for (int i = int(threadIdx.x); i < kKeys; i += kThreads) {
      const KeyOffsets offsets = work_.find_key(first + i, end);
      shared_.k_offsets[i] = offsets.k;
      shared_.v_offsets[turn][i] = offsets.v;
    }
  }

  // Eight lanes share a row. What is absent becomes zero, since 0 · NaN would leak.
  static constexpr int kPack = 8, kRowLanes = 8;
  template <int kCount, class Move>
  __device__ __forceinline__ static void for_packs(const std::int64_t* offsets, int width, Move move) {
    constexpr int kAtOnce = kThreads / kRowLanes, kPasses = kCount / kAtOnce;
    const int first = int(threadIdx.x / kRowLanes);
    std::int64_t starts[kPasses];  // Read between the copies, each would be waited for.
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) starts[pass] = offsets[first + pass * kAtOnce];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
#pragma unroll
      for (int step = 0; step < kWidth; step += kRowLanes * kPack) {
        const int column = step + int(threadIdx.x % kRowLanes) * kPack;
        const bool present = starts[pass] >= 0 && column < width;
        move(first + pass * kAtOnce, column, present ? starts[pass] + column : 0, present);
      }
    }
  }

  template <int kCount>
  __device__ __forceinline__ static void copy_rows(T (&to)[kCount][kStride], const void* data,
                                                   const std::int64_t* offsets, int width) {
    for_packs<kCount>(offsets, width, [&](int row, int column, std::int64_t offset, bool present) {
      copy_async(&to[row][column], static_cast<const T*>(data) + offset, present);
    });
    commit_copies();
  }

  __device__ __forceinline__ void fetch(T (&to)[kKeys][kStride], const Cache& cache,
                                        const std::int64_t* offsets) {
    if (!kTakesFp8 || cache.dtype == CodeTable<T>::kOwnDtype)
      return copy_rows(to, cache.data, offsets, cache.width);
    // All loads start before the first is needed.
    using Codes = Pack<std::uint8_t, kPack>;
    uint2 words[kKeys * kWidth / kPack / kThreads];
    int loaded = 0, stored = 0;
    for_packs<kKeys>(offsets, cache.width, [&](int, int, std::int64_t offset, bool present) {
      const std::uint8_t* from = static_cast<const std::uint8_t*>(cache.data) + offset;
      words[loaded++] = present ? bit_cast<uint2>(load_pack<kPack>(from)) : uint2{};
    });
    for_packs<kKeys>(offsets, cache.width, [&](int row, int column, std::int64_t, bool) {
      store_pack(&to[row][column], shared_.codes.decode(bit_cast<Codes>(words[stored++])));
    });
  }

  // After it, every wave has also done with the tile that is fetched next.
  __device__ __forceinline__ static void await_copies() {
    wait_copies();
    __syncthreads();
  }

  __device__ __forceinline__ void score(Scores& s) const {
#pragma unroll
    for (int column = 0; column < kWidth; column += kTile) {
      FragmentA<T> q[kRowTiles];
#pragma unroll
      for (int r = 0; r < kRowTiles; ++r) q[r] = load_a(&shared_.q[first_row(r)][column], kStride);
#pragma unroll
      for (int t = 0; t < kKeyTiles; ++t) {
        const FragmentB<T> k = load_b_transposed(&shared_.k[t * kTile][column], kStride);
#pragma unroll
        for (int r = 0; r < kRowTiles; ++r) s[r][t].add_product(q[r], k);
      }
    }
  }

  __device__ __forceinline__ void scale_and_mask(Scores& s, int first) const {
    if (a_.cap > 0) {
      for_lane_rows(
          [&](int r, int j) { for_row(s[r], j, [&](float& x, int) { x = work_.capped(x, scale_); }); });
    }
    const float scale = a_.cap > 0 ? 1.0F : scale_;
    for_lane_rows([&](int r, int j) {
      const KeyRange visible = shared_.visible[row_of(r, j)];
      const int begin = visible.begin - first, end = visible.end - first;
      for_row(s[r], j, [&](float& x, int key) { x = key >= begin && key < end ? x * scale : -INFINITY; });
    });
  }

  // Scores become weights, relative to the row's maximum so far, and earlier sums follow that maximum.
  __device__ __forceinline__ void weigh(Scores& s, float scale) {
    for_lane_rows([&](int r, int j) {
      float top = -INFINITY;
      for_row(s[r], j, [&](float x, int) { top = fmaxf(top, x); });
      top = fmaxf(top_[r][j], scale * Sums::along_row(top, [](float x, float y) { return fmaxf(x, y); }));
      const float base = base_of(top), factor = fast_exp2(top_[r][j] - base);
      top_[r][j] = top;
      sum_[r][j] *= factor;
      for_row(out_[r], j, [&](float& x, int) { x *= factor; });
      for_row(s[r], j, [&](float& x, int) {
        x = fast_exp2(fmaf(x, scale, -base));
        sum_[r][j] += x;
      });
    });
  }

  __device__ __forceinline__ void add_values(const Scores& weights) {
#pragma unroll
    for (int t = 0; t < kKeyTiles; ++t) {
      FragmentA<T> p[kRowTiles];
#pragma unroll
      for (int r = 0; r < kRowTiles; ++r)
        p[r] = bit_cast<FragmentA<T>>(from_float<T>(bit_cast<Pack<float, kFragmentSize>>(weights[r][t])));
#pragma unroll
      for (int c = 0; c < kColumnTiles; ++c) {
        const FragmentB<T> v = load_b(&shared_.v[t * kTile][c * kTile], kStride);
#pragma unroll
        for (int r = 0; r < kRowTiles; ++r) out_[r][c].add_product(p[r], v);
      }
    }
  }

  __device__ __forceinline__ void finish() {
    for_lane_rows([&](int r, int j) {
      const float sum = Sums::along_row(sum_[r][j], [](float x, float y) { return x + y; });
      if (row_of(r, j) >= work_.rows()) return;
      const auto result = work_.finish<T>(row_of(r, j), top_[r][j], sum, Sums::column(0) == 0);
#pragma unroll
      for (int n = 0; n < kColumnTiles * kFragmentSize; n += 2) {
        const int c = n / kFragmentSize, i = n % kFragmentSize, column = c * kTile + Sums::column(i);
        if (Sums::lane_row(i) == j && column < a_.v.width)
          result.store(column, Pack<float, 2>{{out_[r][c].x[i], out_[r][c].x[i + 1]}});
      }
    });
  }

  const Attention& a_;
  const Work& work_;
  Shared& shared_;
  float scale_;
  Sums out_[kRowTiles][kColumnTiles] = {};
  // Scores are in base 2, and a sum is over this lane's keys.
  float top_[kRowTiles][Sums::kLaneRows] = {}, sum_[kRowTiles][Sums::kLaneRows] = {};
};

}  // namespace kassay::kernels::attention
