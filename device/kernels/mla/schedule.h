// Deals the work out to the blocks. The host does not know the sequences' lengths, and a graph must serve
// any, so each block works out its own list.
//
// Balanced: a unit is a sequence's keys for the rows of `lanes` blocks, which read them at the same time and
// so share them in the cache. The units' tiles are laid end to end, and cut into equal shares. A unit that is
// cut gives partial results, which join.cu merges. Units of much the same length each get whole shares.
//
// Fixed: a block has one run of rows and one of the caller's splits.
#pragma once

#include "kassay/device/kernels/mla/work.h"

namespace kassay::kernels::mla {

inline constexpr int kLongestLine = 1 << 30;

// In tiles of keys.
struct Costs {
  int start;  // of reading the queries and writing the result
  int cut;    // of writing partial results and merging them
  int piece;  // Shorter ones move more partial results than keys, so half the blocks do them sooner than all.
};

struct Schedule {
  View<const std::int32_t, 1> qo_indptr, kv_indptr, last_page_lens;
  Divisor heads, tile;
  int page_size, block_rows;
  bool causal;
  Interleaving interleaving;
  Work* works;

  // Balanced, unless `cuts` is null.
  Cut* cuts;
  Divisor lanes, shares, unit_rows;
  int lane_works;
  Costs costs;

  // Fixed.
  Divisor splits;
  bool interleaved;
};

// Of Schedule::works.
struct WorkList {
  int begin, end;
};

// Of the sequences that some threads have.
struct Tally {
  int cost, units, dearest;
};

// In shared memory.
struct ScheduleScratch {
  Work first;  // of the list, which saves the wait for global memory
  WorkList list;
  Tally waves[12];
};

// A sequence's blocks start where its first row would be if all rows were packed, plus one spare block for
// each earlier sequence if rows do not fill whole blocks.
__host__ __device__ inline unsigned first_row_block(unsigned sequence, unsigned first_token, unsigned heads,
                                                    unsigned block_rows) {
  return first_token * heads / block_rows + (heads % block_rows == 0 ? 0 : sequence);
}

class Sequence {
 public:
  __device__ Sequence(const Schedule& s, int index)
      : s_(s),
        first_token_(*s.qo_indptr.at(index)),
        tokens_(*s.qo_indptr.at(index + 1) - first_token_),
        first_entry_(*s.kv_indptr.at(index)) {
    const int pages = *s.kv_indptr.at(index + 1) - first_entry_, last = *s.last_page_lens.at(index);
    length_ = pages == 0 ? 0 : (pages - 1) * s.page_size + last;
  }

  __device__ int units() const { return s_.unit_rows.cover(tokens_ * s_.heads.value()); }
  // One with no keys has a tile too, so that some block writes its result.
  __device__ int tiles() const { return greater(s_.tile.cover(length_), 1); }

  __device__ Work work(int row_block, Run keys, int split, int slot) const {
    const int skipped = row_block * s_.block_rows, first_row = first_token_ * s_.heads.value() + skipped;
    const int rows = lesser(greater(tokens_ * s_.heads.value() - skipped, 0), s_.block_rows);
    const int diagonal = s_.causal ? length_ - (first_token_ + tokens_ - 1) : length_;
    const int limit = rows == 0 ? 0 : lesser(diagonal + s_.heads.quotient(first_row + rows - 1), length_);
    return {first_row,    rows, diagonal, s_.interleaving.count_below(keys, limit),
            first_entry_, keys, split,    slot};
  }

 private:
  const Schedule& s_;
  int first_token_, tokens_, first_entry_, length_;
};

namespace detail {

// Over this lane and those below.
__device__ __forceinline__ int running_sum(int x) {
#pragma unroll
  for (int distance = 1; distance < kWaveSize; distance *= 2) {
    const int below = shuffle_up(x, distance);
    if (lane_id() >= distance) x += below;
  }
  return x;
}

__device__ __forceinline__ void list_fixed(const Schedule& s, ScheduleScratch& scratch) {
  // Under a causal mask the last rows have the most work, so they start first.
  const unsigned row_blocks = s.splits.quotient(int(gridDim.x)),
                 block = row_blocks - 1 - blockIdx.x % row_blocks;
  const auto start = [&](int b) {
    return first_row_block(b, *s.qo_indptr.at(b), s.heads.value(), s.block_rows);
  };
  int index = 0;
  for (int after = int(s.last_page_lens.shape[0]); after - index > 1;) {
    const int middle = index + (after - index) / 2;
    (start(middle) <= block ? index : after) = middle;
  }
  const Sequence sequence(s, index);
  const int split = int(blockIdx.x / row_blocks);
  const std::int64_t run =
      std::int64_t{s.interleaved ? 1 : s.splits.cover(sequence.tiles())} * s.tile.value();
  const auto runs = [&](int count) { return int(lesser(count * run, kMostKeys)); };
  const Work work = sequence.work(int(block - start(index)), {runs(split), runs(1)}, split, -1);
  s.works[blockIdx.x] = scratch.first = work;
  scratch.list = {int(blockIdx.x), int(blockIdx.x) + (work.rows > 0 ? 1 : 0)};
}

// Where a thread's sequences start on the line of tiles, and how that is cut.
struct Line {
  int position, unit;
  int share, units;
  int gap;        // before each unit's tiles
  int even_cost;  // If not 0, every unit takes this much of the line, so that no share holds parts of two.
};

__device__ __forceinline__ Line measure(const Schedule& s, int first, int last, int waves, Tally* of_wave) {
  Tally mine{}, before{}, all{};
#pragma unroll 1
  for (int index = first; index < last; ++index) {
    const Sequence sequence(s, index);
    // With a branch, the loads of the length would wait for those of the tokens.
    const int count = sequence.units(), each = lesser(count, 1) * (s.costs.start + sequence.tiles());
    mine = {mine.cost + count * each, mine.units + count, greater(mine.dearest, each)};
  }
  if (wave_id() < waves) {
    const Tally so_far{running_sum(mine.cost), running_sum(mine.units), largest_in_wave(mine.dearest)};
    before = {so_far.cost - mine.cost, so_far.units - mine.units, 0};
    if (lane_id() == kWaveSize - 1) of_wave[wave_id()] = so_far;
  }
  __syncthreads();
#pragma unroll 1
  for (int wave = 0; wave < waves; ++wave) {
    if (wave == wave_id()) before = {before.cost + all.cost, before.units + all.units, 0};
    const Tally more = of_wave[wave];
    all = {all.cost + more.cost, all.units + more.units, greater(all.dearest, more.dearest)};
  }
  const int share = s.shares.cover(all.cost), uncut = s.shares.cover(all.units) * all.dearest;
  const auto even = [&](int cost, int size) {
    return Line{before.units * cost, before.units, size, all.units, 0, cost};
  };
  // Short shares mean that few blocks have partial results.
  if (uncut <= share + lesser(s.costs.cut, s.costs.start + 1 + share)) return even(all.dearest, uncut);
  const int pieces = greater(s.shares.value() / all.units, 1),
            size = ceil_div(all.dearest - s.costs.start, pieces);
  if (pieces == 1 || size > share + lesser(share / 8, 2))
    return {before.cost, before.units, share, all.units, s.costs.start, 0};
  const int of_half = s.shares.cover(2 * lesser(all.cost - all.units * s.costs.start, kLongestLine / 2));
  const int longer = greater(size, lesser(of_half, s.costs.piece));
  return even(pieces * longer, longer);
}

// Each thread has a run of sequences, and lists what of them lies in this block's share.
template <int kThreads>
__device__ __forceinline__ void list_balanced(const Schedule& s, ScheduleScratch& scratch) {
  static_assert(kThreads / kWaveSize <= sizeof(scratch.waves) / sizeof(Tally));
  const int block = int(blockIdx.x), part = s.lanes.quotient(block), lane = s.lanes.remainder(block);
  const int sequences = int(s.last_page_lens.shape[0]), run = ceil_div(sequences, kThreads);
  const int first = int(threadIdx.x) * run, last = lesser(first + run, sequences);
  if (threadIdx.x == 0) {
    s.cuts[block].rows = 0;
    scratch.list = {};
  }
  Line line = measure(s, first, last, ceil_div(lesser(sequences, kThreads), kWaveSize), scratch.waves);
  const int from = part * line.share, to = from + line.share;
#pragma unroll 1
  for (int index = first; index < last && line.position < to; ++index) {
    const Sequence sequence(s, index);
    const int units = sequence.units(), tiles = sequence.tiles();
    const int cost = line.even_cost != 0 ? line.even_cost : s.costs.start + tiles;
    const int passed = from - line.position;
#pragma unroll 1
    for (int unit = passed < cost            ? 0
                    : passed >= units * cost ? units
                                             : passed / cost;
         unit < units; ++unit) {
      const int start = line.position + unit * cost + line.gap;
      if (start >= to) break;
      const int low = greater(from - start, 0), high = lesser(to - start, tiles);
      if (low >= tiles) break;
      const int slot = low > 0 ? block : high < tiles ? int(gridDim.x) + block : -1;
      const Run keys{low * s.tile.value(), (high - low) * s.tile.value()};
      const Work work = sequence.work(unit * s.lanes.value() + lane, keys, 0, slot);
      const int place = lane * s.lane_works + line.unit + unit + part;
      s.works[place] = work;
      if (start - line.gap <= from) scratch.list.begin = place, scratch.first = work;
      if (start + cost >= to || line.unit + unit + 1 == line.units) scratch.list.end = place + 1;
      if (low == 0) continue;
      const int before = ceil_div(low, line.share), after = ceil_div(tiles - high, line.share);
      s.cuts[block] = {work.first_row, work.rows, before, before + 1 + after};
    }
    line.position += units * cost;
    line.unit += units;
  }
}

}  // namespace detail

// This may come before await_earlier_kernels, since the L2 cache sees their writes.
template <class T>
__device__ __forceinline__ void prefetch_tables(const Attention<T>& a, const Schedule& s) {
  const std::int64_t entry = (std::int64_t{threadIdx.x} * gridDim.x + blockIdx.x) * 16;
  const auto fetch = [&](const View<const std::int32_t, 1>& table) {
    if (entry < table.shape[0]) prefetch(table.at(entry));
  };
  fetch(s.qo_indptr);
  fetch(s.kv_indptr);
  fetch(s.last_page_lens);
  fetch(a.page_indices);
}

// For the whole block. It is a barrier.
template <int kThreads>
__device__ __forceinline__ WorkList list_work(const Schedule& s, ScheduleScratch& scratch) {
  if (s.cuts != nullptr) {
    detail::list_balanced<kThreads>(s, scratch);
  } else if (threadIdx.x == 0) {
    detail::list_fixed(s, scratch);
  }
  __syncthreads();
  return scratch.list;
}

}  // namespace kassay::kernels::mla
