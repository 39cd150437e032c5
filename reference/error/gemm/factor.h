// One side of a matrix product, read a chunk of k at a time, and what its rows say about the errors.
#pragma once

#include <bit>
#include <functional>
#include <span>

#include "kassay/reference/error/interval.h"
#include "kassay/reference/formats/tensor.h"

namespace kassay::gemm {

inline constexpr Index kChunk = 256;

// Rows of codes, each times the scale of its block.
struct Factor {
  using Read = std::function<void(Index row, Index first, std::span<double> values)>;

  Index rows;
  DType type;  // of the codes
  Read codes;
  Read scales;      // by block; empty if there are none
  Index block = 0;  // the codes that share a scale; 0 for the whole row
  // The codes again, if they are stored as fp8.
  std::function<void(Index row, Index first, std::span<std::byte> bytes)> fp8_bytes;
};

// Of a whole row.
struct RowFacts {
  double nonzeros = 0;
  double largest = 0;            // at least every magnitude
  double norm = 0;               // at least the length of every chunk
  double step = kInfinity;       // a power of two that divides every value
  double code_step = kInfinity;  // one that divides every code, times the largest scale
  double code_width = 0;         // at least the length of every chunk of codes, counted in their step
  double subnormal = 0;          // at least the sum of the magnitudes whose codes are subnormal
  double gain = 1;               // the most by which scaling magnifies an underflow
  double largest_scale = 0;
};

// Of one chunk of a row.
struct ChunkFacts {
  double unit;  // what the magnitudes are relative to
  double norm2, norm4;
  double smooth;  // 1 if each sign follows from those before it, 0 if no more do than by chance
};

inline bool is_fp8(DType type) { return bytes_of(type) == 1 && format_of(type).fraction_bits > 1; }
inline bool is_hopper_fp8(DType type) { return type == DType::E4M3FN || type == DType::E5M2; }

// Fills `values` and `magnitudes` from column `first` on, and adds the chunk to `facts`.
ChunkFacts read_chunk(const Factor& factor, Index row, Index first, std::span<double> values,
                      float* magnitudes, RowFacts& facts);

// The largest power of two that divides x; infinity for 0.
inline double lowest_bit(double x) {
  const auto bits = std::bit_cast<std::uint64_t>(std::fabs(x));
  const double rest = bits << 12 == 0 ? 0 : std::bit_cast<double>(bits & (bits - 1));
  return x == 0 ? kInfinity : std::fabs(x) - rest;
}

}  // namespace kassay::gemm
