// What a tile of a·bᵀ needs to know of its terms. The exact values take one product in f64. The magnitudes
// come from the rows' norms, or from a product in fp32 where the norms would say too little.
#pragma once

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
 public:
  // `closely` asks for the product of the magnitudes everywhere.
  TermSums(const Factor& a, const Factor& b, Index k, bool closely);

  [[nodiscard]] Terms at(Index row_of_a, Index row_of_b) const {
    const Index i = row_of_b * pitch_ + row_of_a;
    return {fields_[kSum][i],     fields_[kSize][i],  fields_[kMost][i] - fields_[kLeast][i],
            fields_[kSquares][i], fields_[kPeaks][i], fields_[kSmooth][i]};
  }
  [[nodiscard]] const RowFacts& a(Index row) const { return a_[row]; }
  [[nodiscard]] const RowFacts& b(Index row) const { return b_[row]; }

 private:
  enum Field : std::uint8_t { kSum, kSize, kLeast, kMost, kSquares, kPeaks, kSmooth, kFields };
  struct Chunk;

  // Whether every row of the chunk is even enough for its norms to serve.
  bool read(const Factor& a, const Factor& b, Span columns, Chunk& chunk);
  void multiply_magnitudes(Index count, Chunk& chunk) const;
  void add(const Chunk& chunk, bool by_norms);

  std::vector<RowFacts> a_, b_;
  // The tile is held transposed, so that b, which in decoding is nearly all of the data, is used as it lies.
  Index pitch_;
  Fields fields_;
};

}  // namespace kassay::gemm
