// softmax(scale · Q·Kᵀ)·V for a block of query rows, with each element's bounds and predicted noise.
#pragma once

#include <vector>

#include "kassay/reference/error/attention/softmax.h"

namespace kassay::attention {

struct Attention {
  const Tensor* kv = nullptr;
  Index width = 0;                    // of a row of q or kv
  Index first_value = 0, values = 0;  // the columns of kv that are V
  double scale = 1;
  Arithmetic arithmetic;
};

struct Queries {
  std::vector<double> q;          // [rows, width]
  std::vector<Index> visible;     // for each row, how many of the keys it sees
  std::vector<Index> cache_rows;  // of the keys
};

// A row that sees no key has zeros and an LSE of -Inf.
struct AttendedRow {
  Value out;                           // without noise where the model does not hold
  Interval lse = exactly(-kInfinity);  // base e
  double freedom = 1;                  // See Expected, for the next too.
  std::uint64_t kinship = 0;
  double top = 0;  // the largest score
};

std::vector<AttendedRow> attend(const Attention& attention, Queries queries);

}  // namespace kassay::attention
