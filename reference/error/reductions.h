// Rules that turn each row into one number. Transpose a value to reduce its columns.
#pragma once

#include "kassay/reference/error/value.h"

namespace kassay {

// The most additions that one term of a sum passes through. A sum errs by u·Σ|terms| for each (Higham,
// Accuracy and Stability of Numerical Algorithms, section 4.2), with no allowance for regrouping on top: with
// one, a divisor of n - 1 would pass at n = 8192.
struct Depth {
  // One chain, or any other order.
  static Depth any_order(Index terms);
  // A chain of 512, or one 32-lane wave on the whole row and the five levels of its tree.
  static Depth parallel(Index terms);
  // Chains of any length that take the terms in turn, from either end. Their worst case would hide a wrong
  // divisor, so mean_square replays them and allows what they are seen to lose.
  static Depth long_chains(Index terms) { return {any_order(terms).additions, true}; }

  Index additions;
  bool in_turn = false;
};

// A row that holds an infinity gives that or NaN. A row whose partial sums could overflow is unjudged.
Value sum(const Value& x, Depth depth);
Value mean(const Value& x, Depth depth);
// mean(square(x)), in one pass.
Value mean_square(const Value& x, Depth depth);

// max|x|. A maximum may keep NaN or skip it, so a row that may hold one has no defined answer.
Value max_abs(const Value& x);

}  // namespace kassay
