// softmax(scale · Q·Kᵀ)·V for a block of query rows, with each element's bounds and predicted noise.
#pragma once

#include <vector>

#include "kassay/reference/op/oracle.h"
#include "kassay/reference/mla/softmax.h"

namespace kassay::mla {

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
  IntervalRow out;
  Interval lse = exactly(-kInfinity);  // base e
  std::vector<double> sigma;           // empty where the noise model does not hold
  double freedom = 1;
  double top = 0;  // the largest score

  // Gives every output the same answer.
  void set_all(Interval answer);
};

std::vector<AttendedRow> attend(const Attention& attention, Queries queries);

}  // namespace kassay::mla
