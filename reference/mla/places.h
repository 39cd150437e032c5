// The words in which a diagnosis says where attention went wrong.
#pragma once

#include "kassay/reference/core/problem.h"

namespace kassay::mla {

Landmarks attention_landmarks(const Problem& problem);
Landmarks merge_landmarks(const Problem& problem);

}  // namespace kassay::mla
