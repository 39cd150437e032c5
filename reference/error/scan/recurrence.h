// One head's recurrence S_t = exp(A·d_t)·S_(t-1) + d_t·B_t·x_tᵀ, with what a right kernel may do to it. It
// moves a segment of tokens at a time, as matrix products. The bounds hold wherever a kernel's chunks begin.
#pragma once

#include <deque>
#include <vector>

#include "kassay/reference/error/scan/matrix.h"

namespace kassay::scan {

// What the heads of a group share over a run of tokens.
struct Segment {
  // `recent` is the transposed B of the earlier segments that can share a chunk with this one, oldest first.
  Segment(const Matrix& b, Matrix c_rows, const std::deque<Matrix>& recent);

  // The same three products run on values, on magnitudes for the interval, and on squares for the noise.
  struct Factors {
    Matrix b_transposed, c, scores;
  };
  Factors value, size, square;
  std::vector<Matrix> recent_scores;  // (C_t·B_j)²
  Column largest_b;
  double likeness = 0;       // the mean squared cosine between two rows of C
  double scores_spread = 1;  // the deviation of C·B over its mean
};

struct Step {
  Interval d;
  double exponent;    // A·d
  double rate;        // |A|
  double cumulative;  // Σ|A·d| over the last Q tokens: no cumulative decay of this token's chunk is larger
  double memory;      // how many tokens the state remembers
};

// How a convention rounds the operands of its matrix products.
struct OperandRounding {
  // Leaves them in fp32.
  OperandRounding() = default;
  OperandRounding(DType type, Rounding mode, bool flushes = false);

  double relative = 0;
  double variance = 0;
  double mean = 0;                   // of the relative error
  double underflow = kF32MinNormal;  // the absolute error among the smallest values
  double lost_below = 0;             // A matrix unit that flushes reads smaller inputs as zero.
  double max = kF32Max;
};

// For Expected::sharers of a token's row, in a group of so many heads.
double sharers_of(const Step& step, const Segment& segment, Index heads);

class Recurrence {
 public:
  Recurrence(const Matrix& initial, OperandRounding rounding, Index chunk);

  // Gives C_tᵀ·S_t for each token of the segment.
  Estimate advance(const Segment& segment, const Matrix& x, std::span<const Step> steps);
  [[nodiscard]] Estimate state() const;
  // Whether a state has been too large for a kernel to round.
  [[nodiscard]] bool overflowed() const { return overflowed_; }

 private:
  // The squared terms (w·d·x)² of a recent segment, and how far they have decayed since its end.
  struct Recent {
    Matrix squares;
    double decay;
    Row reach;
  };
  // For each token and column, errors that come from the weights: per unit of Σ|C|, and relative.
  struct Drift {
    Matrix absolute, relative;
  };

  Drift track_weights(const Segment& segment, const Matrix& x, std::span<const Step> steps);
  // Moves the state through the segment. Gives Σ(C·S)² for each token, with the largest S that a chunk may
  // have begun with.
  Matrix carry(const Segment& segment, const Matrix& terms, std::span<const Step> steps);
  [[nodiscard]] double lined_up(const Segment& segment, std::span<const Step> steps) const;
  void forget_all_but(std::size_t segments);
  [[nodiscard]] Row reach() const;
  [[nodiscard]] double reach_count() const;

  bool has_begun_ = false;
  OperandRounding rounding_;
  double sum_error_;  // One accumulator may take C·S, a chunk's terms and D·x.
  Matrix state_, size_, squares_;
  Matrix peak_squares_;  // the largest decayed S² at any point where a chunk may have begun
  std::deque<Recent> recent_;
  // The recurrence on max|B|·|x|, its largest value yet, and its error.
  Row mass_, peak_mass_, drift_;
  // Σx² and the number of the tokens before the recent ones, decayed: what underflow there can still cost.
  Row old_reach_;
  double old_count_ = 1;
  double lined_up_ = 0;  // the largest so far
  bool overflowed_ = false;
};

}  // namespace kassay::scan
