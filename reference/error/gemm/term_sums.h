// What a tile of a·bᵀ needs to know of its terms. The exact values take one product in f64. The magnitudes
// come from the rows' norms, or from a product in fp32 where the norms would say too little.
#pragma once

#include <array>
#include <vector>

#include "kassay/reference/error/fields.h"
#include "kassay/reference/error/gemm/factor.h"

namespace kassay::gemm {

// Of the terms of one result.
struct Terms {
  double sum;
  double size;     // at least Σ|term|
  double range;    // between the least and the greatest running sum at the ends of the chunks
  double squares;  // at least Σ term²
  double peaks;    // the same, with a chunk counted in full only if a few terms make up its size
  double smooth;   // the part of `size` whose signs follow a pattern
};

class TermSums {
  enum Field : std::uint8_t { kSum, kSize, kLeast, kMost, kSquares, kPeaks, kSmooth, kFields };
  static constexpr int kRowFacts = sizeof(RowFacts) / sizeof(double);

 public:
  // `closely` asks for the product of the magnitudes everywhere.
  TermSums(const Factor& a, const Factor& b, Index k, bool closely);

  // One row of a with every row of b. Each member is an array, for vector loops.
  struct Row {
    RowFacts a;
    std::array<const double*, kFields> terms;
    std::array<const double*, kRowFacts> of_b;

    [[nodiscard]] Terms at(Index j) const {
      return {terms[kSum][j],     terms[kSize][j],  terms[kMost][j] - terms[kLeast][j],
              terms[kSquares][j], terms[kPeaks][j], terms[kSmooth][j]};
    }
    [[nodiscard]] RowFacts b(Index j) const {
      return {of_b[0][j], of_b[1][j], of_b[2][j], of_b[3][j], of_b[4][j],
              of_b[5][j], of_b[6][j], of_b[7][j], of_b[8][j]};
    }
  };

  // Valid until the next call.
  [[nodiscard]] Row row(Index row_of_a);

 private:
  struct Chunk;

  // Whether every row of the chunk is even enough for its norms to serve.
  bool read(const Factor& a, const Factor& b, Span columns, Chunk& chunk);
  void multiply_magnitudes(Index count, Chunk& chunk) const;
  void add(const Chunk& chunk, bool by_norms);

  std::vector<RowFacts> a_, b_;
  // The tile is held transposed, so that b, which in decoding is nearly all of the data, is used as it lies.
  Index pitch_;
  Fields fields_;
  Fields of_b_;  // the members of b_
  Fields rows_;  // a few rows of fields_, from top_ on, turned back
  Index top_ = -1;
};

}  // namespace kassay::gemm
