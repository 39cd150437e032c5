// softmax(scale · Q·Kᵀ)·V for a block of query rows, with each element's bounds and predicted noise.
#pragma once

#include <vector>

#include "kassay/reference/error/attention/softmax.h"

namespace kassay::attention {

// A tensor taken as rows of `width` elements. Each stands for itself times `scale`.
struct Cache {
  const Tensor* tensor = nullptr;
  Index width = 0;
  double scale = 1;

  bool operator==(const Cache&) const = default;
};

struct Attention {
  Cache k, v;                         // They are equal where V is part of K.
  Index first_value = 0, values = 0;  // the columns of v that are V
  double scale = 1;
  double cap = 0;  // A score s becomes cap · tanh(s / cap), unless this is 0.
  Arithmetic arithmetic;
  bool measures_alignment = false;  // One more pass over V, which sharpens the bias test of a few rows.
};

struct Queries {
  std::vector<double> q;          // [rows, k.width]
  Spans visible;                  // for each row, the keys that it sees
  std::vector<Index> cache_rows;  // of the keys
  std::vector<double> sinks;      // none, or for each row a score that has no value
};

// A row that sees no key has zeros and, without a sink, an LSE of -Inf.
struct AttendedRow {
  Value out;                           // without noise where the model does not hold
  Interval lse = exactly(-kInfinity);  // base e
  double freedom = 1;                  // See Expected, for the next two too.
  double aligned = 1;
  std::uint64_t kinship = 0;
  double top = 0;  // the largest score
};

std::vector<AttendedRow> attend(const Attention& attention, Queries queries);

}  // namespace kassay::attention
