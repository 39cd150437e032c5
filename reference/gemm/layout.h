// Which rows of a meet which b, and which scale covers which codes.
#pragma once

#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay::gemm {

// The blocks of `extent` elements along an axis, where 0 is the whole axis.
constexpr Index blocks_along(Index axis, Index extent) { return extent == 0 ? 1 : ceil_div(axis, extent); }

// Expert e has the rows from offsets[e] up to offsets[e + 1]. A plain GEMM is one expert with every row.
std::vector<Index> row_offsets(const Problem& problem);

// The type of a and b, even where a known bug has replaced one of them.
DType operand_type(const Problem& problem);

// For Op::resolve, Op::live, Op::flops and Op::landmarks.
void check_inputs(Problem& problem);
std::optional<Spans> live_elements(const Problem& problem, std::string_view tensor);
double count_flops(const Problem& problem);
Landmarks name_places(const Problem& problem);

inline double alpha_of(const Problem& problem) {
  return problem.has("alpha") ? problem.input("alpha").at(0) : 1;
}

}  // namespace kassay::gemm
