// What a diagnosis says of this family's failures, in the ops' own words.
#pragma once

#include "kassay/reference/op/problem.h"

namespace kassay::layer {

Landmarks rope_landmarks(const Problem& problem);
Landmarks convolution_landmarks(const Problem& problem);
Landmarks routing_landmarks(const Problem& problem);

// For Op::explain: that a convolution is wrong only where tiles of tokens begin.
std::string explain_tile_edges(const Problem& problem, const TensorMap& outputs, std::string_view output,
                               const Spans& wrong);
// And why a token's choice of experts is illegal.
std::string explain_choice(const Problem& problem, const TensorMap& outputs, std::string_view output,
                           const Spans& wrong);

}  // namespace kassay::layer
