// How the scan cuts long sequences into pieces, so that a batch fills the card whatever its lengths. The host
// does not know them: it gives only how many pieces the card works on at once.
#pragma once

#include "kassay/device/kernels/ssm/tiles.h"

namespace kassay::kernels::ssm {

inline constexpr int kMostAtOnce = 128;

// Tokens that one block scans. It begins a whole number of tiles into its sequence, so a cut changes no
// rounding to 16 bits but that of the state.
struct Piece {
  int sequence;  // -1 for no work
  int begin, end;
  int entry;  // the part that ends at `begin`, or -1 at the start of the sequence
  bool is_last;
};

// A piece that hands its state on is divided again, because finding that state must fill the card too.
struct Part {
  int begin, end;
  int opens;  // the sequence that begins with it, or -1
};

// Each list has room for twice the pieces that run at once.
struct alignas(16) Schedule {
  int long_above;  // Sequences of more tokens are among the pieces, cut or not.
  int part_count;
  Piece pieces[2 * kMostAtOnce];  // the longest first
  Part parts[2 * kMostAtOnce];    // in the order of their tokens
};

// Lengths below are in tiles. A piece of under four would spend its time on starting.
__host__ __device__ inline int fair_share(int tiles, int at_once) {
  return greater(ceil_div(tiles, at_once), 4);
}

// The tokens before a cut are read twice, blocks slow down in company, and there are three more launches.
__host__ __device__ inline bool is_worth_cutting(int longest, int limit) {
  return longest > limit * 3 / 2 + 8;
}

// 0 if no lengths that add up to `tokens` would be cut. A multiprocessor holds `resident` blocks.
inline int pieces_at_once(Index tokens, Index blocks_each, int resident) {
  const auto at_once =
      static_cast<int>(lesser(multiprocessor_count() * resident / greater(blocks_each, 1), kMostAtOnce));
  const auto tiles = static_cast<int>(ceil_div(lesser(tokens, INT32_MAX), kTokens));
  return at_once > 1 && is_worth_cutting(tiles, fair_share(tiles, at_once)) ? at_once : 0;
}

kassay_status launch_schedule(const kassay_call* call, int at_once, Schedule* schedule);

}  // namespace kassay::kernels::ssm
