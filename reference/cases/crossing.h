// Few cases in which every two axes meet.
#pragma once

#include "kassay/reference/cases/axes.h"

namespace kassay {

// Each group of each axis meets each group of every other. Kernels dispatch on the dtype and a model's size
// together, so every such size meets the first two dtypes of the first slot as well.
// The cases depend on the axes alone, so their ids last for as long as those do.
std::vector<Case> crossed_cases(const Op& op, const std::vector<Axis>& axes);

}  // namespace kassay
