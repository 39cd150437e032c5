// Makes the scan's schedule, in one block. Its threads look at tokens half a fair share apart, and so find
// every sequence that is long enough to matter, however many short ones there are.
#include "kassay/device/kernels/ssm/schedule.h"

namespace kassay::kernels::ssm {
namespace {

constexpr int kProbes = 2 * kMostAtOnce;

using Edges = View<const std::int32_t, 1>;

__device__ int tiles_in(int tokens) { return static_cast<int>(ceil_div(Index{tokens}, kTokens)); }

// The long sequence in which this thread's token is the first that is looked at.
__device__ Piece probe(const Edges& edges, int spacing) {
  const Index token = Index{spacing} * threadIdx.x;
  int sequence = 0;
  for (auto after = static_cast<int>(edges.shape[0] - 1); sequence + 1 < after;) {
    const int middle = sequence + (after - sequence) / 2;
    if (*edges.at(middle) <= token) {
      sequence = middle;
    } else {
      after = middle;
    }
  }
  const int begin = *edges.at(sequence), end = *edges.at(sequence + 1);
  const bool found = end - begin > spacing && begin <= token && token < Index{begin} + spacing;
  return found ? Piece{sequence, begin, end, -1, true} : Piece{-1, 0, 0, -1, false};
}

// The least limit on a piece with which all pieces of over half of it run at once: one more would double the
// time. Each thread tries one, up to twice the fair share, which always does.
__device__ int least_limit(const int* tiles, int share, int at_once) {
  const auto limit_of = [&](Index attempt) {
    return share + static_cast<int>(share * attempt / (kProbes - 1));
  };
  const int limit = limit_of(threadIdx.x);
  int count = 0, longest = 0;
  for (int i = 0; i < 2 * at_once; ++i) {
    if (2 * tiles[i] > limit) count += ceil_div(tiles[i], limit);
    longest = greater(longest, tiles[i]);
  }
  const int attempt = count <= at_once ? static_cast<int>(threadIdx.x) : kProbes - 1;
  const int least = limit_of(static_cast<int>(-block_max(static_cast<float>(-attempt))));
  return is_worth_cutting(longest, least) ? least : greater(longest, 1);
}

// Lists a sequence as pieces of `size` tiles, and all but the last of them as `division` parts each.
__device__ void cut(const Piece& whole, int size, int division, Piece* pieces, Part* parts, int part) {
  const Index piece_tokens = Index{size} * kTokens, part_tokens = Index{ceil_div(size, division)} * kTokens;
  for (int begin = whole.begin; begin < whole.end;) {
    const auto end = static_cast<int>(lesser(begin + piece_tokens, whole.end));
    *pieces++ = {whole.sequence, begin, end, begin == whole.begin ? -1 : part - 1, end == whole.end};
    for (int i = 0; i < division && end < whole.end; ++i) {
      const auto part_end = static_cast<int>(lesser(begin + part_tokens, end));
      parts[part++] = {begin, part_end, begin == whole.begin ? whole.sequence : -1};
      begin = part_end;
    }
    begin = end;
  }
}

__global__ void __launch_bounds__(kProbes) make_schedule(Edges edges, int at_once, Schedule* schedule) {
  __shared__ int tiles[kProbes], counts[kProbes], sizes[kProbes];
  const int own = static_cast<int>(threadIdx.x);
  await_earlier_kernels();
  const int share = fair_share(tiles_in(*edges.at(edges.shape[0] - 1)), at_once),
            spacing = share * (kTokens / 2);
  const Piece whole = probe(edges, spacing);
  tiles[own] = tiles_in(whole.end - whole.begin);
  __syncthreads();
  const int limit = least_limit(tiles, share, at_once), count = ceil_div(tiles[own], limit);
  const int size = ceil_div(tiles[own], greater(count, 1));
  counts[own] = count;
  sizes[own] = size;
  __syncthreads();

  int pieces = 0, pieces_before = 0, cuts = 0, cuts_before = 0;
  for (int i = 0; i < 2 * at_once; ++i) {
    if (i == own) cuts_before = cuts;
    if (sizes[i] > size || (sizes[i] == size && i < own)) pieces_before += counts[i];
    pieces += counts[i];
    cuts += greater(counts[i] - 1, 0);
  }
  const int division = greater(lesser(2 * at_once / greater(cuts, 1), limit / 4), 1);
  cut(whole, size, division, schedule->pieces + pieces_before, schedule->parts, cuts_before * division);
  if (own >= pieces) schedule->pieces[own] = {-1, 0, 0, -1, false};
  if (own == 0) {
    schedule->long_above = spacing;
    schedule->part_count = cuts * division;
  }
}

}  // namespace

kassay_status launch_schedule(const kassay_call* call, int at_once, Schedule* schedule) {
  return launch_overlapped(call, make_schedule, 1, kProbes, 0,
                           view<const std::int32_t, 1>(call, "cu_seqlens"), at_once, schedule);
}

}  // namespace kassay::kernels::ssm
