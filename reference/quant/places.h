// The words in which a diagnosis says where a quantiser went wrong.
#pragma once

#include <string>

#include "kassay/reference/op/problem.h"

namespace kassay::quant {

Landmarks group_landmarks(const Problem& problem);
// For Op::explain.
std::string explain_padding(const Problem& problem, const TensorMap& outputs, std::string_view output,
                            const Spans& wrong);

}  // namespace kassay::quant
