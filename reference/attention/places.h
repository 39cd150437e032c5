// The words in which a diagnosis says where attention went wrong.
#pragma once

#include "kassay/reference/op/problem.h"

namespace kassay::attention {

Landmarks attention_landmarks(const Problem& problem);
Landmarks merge_landmarks(const Problem& problem);

// For Op::explain: finds a key, tile or page that wrong rows leave out or count twice.
std::string explain_miscounts(const Problem& problem, const TensorMap& outputs, std::string_view output,
                              const Spans& wrong);

}  // namespace kassay::attention
