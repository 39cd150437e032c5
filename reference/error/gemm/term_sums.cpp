#include "kassay/reference/error/gemm/term_sums.h"

#include <algorithm>
#include <array>

#include "kassay/reference/support/product.h"
#include "kassay/reference/support/vector_loop.h"

namespace kassay::gemm {
namespace {

// A term within 2^5 of the running sum fits in Hopper's 13 bits, so few are cut unless some stand out. A
// chunk counts in full from the point where its root of squares is 1/kPeakGain of its size. Fitted: on normal
// data the deviation is then about twice that of a bit model of the unit.
constexpr double kPeakGain = 1.5;

// Each magnitude is rounded to fp32 up to four times, and they are multiplied and added in it.
constexpr double kSizeMargin = 1 + roundings(kChunk + 8);

// Normal values have 3. Up to this, the product of two rows' norms is within a few times their Σ|ab|.
constexpr double kMostKurtosis = 32;

bool is_even(const ChunkFacts& facts) {
  const double ratio = facts.norm4 * facts.norm4 / (facts.norm2 * facts.norm2);
  return facts.unit == 0 || kChunk * ratio * ratio <= kMostKurtosis;
}

// A power of two would put a column in one cache set.
constexpr Index pitch_for(Index columns) { return columns < 32 ? columns : columns + 8; }
constexpr Index kRowPitch = pitch_for(kChunk);

// fp32 numbers in the storage that the rules share.
struct Floats {
  explicit Floats(Index size) : storage(1, ceil_div(size, 2)), data(reinterpret_cast<float*>(storage[0])) {}
  Fields storage;
  float* data;
};

// So many rows at a time fill a cache line of the result.
constexpr Index kRowsAtOnce = 8;

template <class Scalar>
void transpose(MatrixView<const Scalar> from, Scalar* to, Index pitch) {
  for (Index column = 0; column < from.columns; ++column) {
#pragma GCC unroll 8
    for (Index row = 0; row < from.rows; ++row)
      to[column * pitch + row] = from.data[row * from.stride + column];
  }
}

}  // namespace

struct TermSums::Chunk {
  Chunk(Index pitch, Index rows_of_b)
      : a_transposed(1, kChunk * pitch),
        b(1, rows_of_b * kRowPitch),
        sums(1, rows_of_b * pitch),
        a_sizes(pitch * kRowPitch),
        a_sizes_transposed(kChunk * pitch),
        b_sizes(rows_of_b * kRowPitch),
        sizes(rows_of_b * pitch),
        of_a(4, pitch),
        of_b(rows_of_b) {}

  Fields a_transposed, b, sums;
  Floats a_sizes, a_sizes_transposed, b_sizes, sizes;
  Fields of_a;  // the members of ChunkFacts
  std::vector<ChunkFacts> of_b;
};

TermSums::TermSums(const Factor& a, const Factor& b, Index k, bool closely)
    : a_(a.rows),
      b_(b.rows),
      pitch_(pitch_for(a.rows)),
      fields_(kFields, b.rows * pitch_),
      of_b_(kRowFacts, b.rows),
      rows_(kFields, kRowsAtOnce * pitch_for(b.rows)) {
  for (int field = 0; field < kFields; ++field) std::fill_n(fields_[field], b.rows * pitch_, 0);
  Chunk chunk(pitch_, b.rows);
  for (Index first = 0; first < k; first += kChunk) {
    const Index count = std::min(kChunk, k - first);
    const bool by_norms = read(a, b, {first, first + count}, chunk) && !closely;
    multiply<double>({chunk.b[0], b.rows, count, kRowPitch}, {chunk.a_transposed[0], count, a.rows, pitch_},
                     Product::Assign, {chunk.sums[0], b.rows, a.rows, pitch_});
    if (!by_norms) multiply_magnitudes(count, chunk);
    add(chunk, by_norms);
  }
  for (Index row = 0; row < b.rows; ++row) {
    const auto members = std::bit_cast<std::array<double, kRowFacts>>(b_[row]);
    for (int member = 0; member < kRowFacts; ++member) of_b_[member][row] = members[member];
  }
}

TermSums::Row TermSums::row(Index row_of_a) {
  const Index top = row_of_a - row_of_a % kRowsAtOnce, columns = std::ssize(b_), pitch = pitch_for(columns);
  const Index rows = std::min(kRowsAtOnce, std::ssize(a_) - top);
  Row row{a_[row_of_a]};
  for (int field = 0; field < kFields; ++field) {
    if (top != top_) transpose<double>({fields_[field] + top, columns, rows, pitch_}, rows_[field], pitch);
    row.terms[field] = rows_[field] + (row_of_a - top) * pitch;
  }
  top_ = top;
  for (int member = 0; member < kRowFacts; ++member) row.of_b[member] = of_b_[member];
  return row;
}

bool TermSums::read(const Factor& a, const Factor& b, Span columns, Chunk& chunk) {
  const Index count = columns.end - columns.begin;
  bool even = true;
  const auto read_row = [&](const Factor& factor, Index row, double* values, const Floats& sizes,
                            RowFacts& whole) {
    const ChunkFacts facts = read_chunk(factor, row, columns.begin, {values, static_cast<std::size_t>(count)},
                                        sizes.data + row * kRowPitch, whole);
    even = even && is_even(facts);
    return facts;
  };
  std::array<double, kRowsAtOnce * kRowPitch> values;
  for (Index top = 0; top < a.rows; top += kRowsAtOnce) {
    const Index rows = std::min(kRowsAtOnce, a.rows - top);
    for (Index row = top; row < top + rows; ++row) {
      const ChunkFacts facts = read_row(a, row, &values[(row - top) * kRowPitch], chunk.a_sizes, a_[row]);
      chunk.of_a[0][row] = facts.unit;
      chunk.of_a[1][row] = facts.norm2;
      chunk.of_a[2][row] = facts.norm4;
      chunk.of_a[3][row] = facts.smooth;
    }
    transpose<double>({values.data(), rows, count, kRowPitch}, chunk.a_transposed[0] + top, pitch_);
  }
  for (Index row = 0; row < b.rows; ++row)
    chunk.of_b[row] = read_row(b, row, chunk.b[0] + row * kRowPitch, chunk.b_sizes, b_[row]);
  return even;
}

void TermSums::multiply_magnitudes(Index count, Chunk& chunk) const {
  const Index rows = std::ssize(a_), columns = std::ssize(b_);
  for (Index top = 0; top < rows; top += kRowsAtOnce) {
    transpose<float>(
        {chunk.a_sizes.data + top * kRowPitch, std::min(kRowsAtOnce, rows - top), count, kRowPitch},
        chunk.a_sizes_transposed.data + top, pitch_);
  }
  multiply<float>({chunk.b_sizes.data, columns, count, kRowPitch},
                  {chunk.a_sizes_transposed.data, count, rows, pitch_}, Product::Assign,
                  {chunk.sizes.data, columns, rows, pitch_});
}

// Both bounds from norms are Cauchy and Schwarz's.
void TermSums::add(const Chunk& chunk, bool by_norms) {
  for (Index row = 0; row < std::ssize(b_); ++row) {
    const Index at = row * pitch_;
    const ChunkFacts b = chunk.of_b[row];
    const auto add_row = [&](auto size_at) {
      vector_loop([size_at, b, count = std::ssize(a_), norm4 = chunk.of_a[2], smooth_a = chunk.of_a[3],
                   part = chunk.sums[0] + at, sum = fields_[kSum] + at, sizes = fields_[kSize] + at,
                   least = fields_[kLeast] + at, most = fields_[kMost] + at, squares = fields_[kSquares] + at,
                   peaks = fields_[kPeaks] + at, smooth = fields_[kSmooth] + at] {
        KASSAY_INDEPENDENT_ITERATIONS
        for (Index i = 0; i < count; ++i) {
          const double running = sum[i] + part[i], size = size_at(i) * kSizeMargin;
          const double root = at_most(norm4[i] * b.norm4, size);
          const double peak = root * at_most(kPeakGain * root / (size + 0x1p-1000), 1);
          sum[i] = running;
          sizes[i] += size;
          least[i] = at_most(least[i], running);
          most[i] = at_least(most[i], running);
          squares[i] += root * root;
          peaks[i] += peak * peak;
          smooth[i] += smooth_a[i] * b.smooth * size;
        }
      });
    };
    if (by_norms) {
      add_row([b, norm2 = chunk.of_a[1]](Index i) { return norm2[i] * b.norm2; });
    } else {
      add_row([b, unit = chunk.of_a[0], sizes = chunk.sizes.data + at](Index i) {
        return sizes[i] * unit[i] * b.unit;
      });
    }
  }
}

}  // namespace kassay::gemm
