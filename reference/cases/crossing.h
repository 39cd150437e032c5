// Few cases in which every two axes meet.
#pragma once

#include "kassay/reference/cases/axes.h"

namespace kassay {

// Each group of each axis meets each group of every other. Kernels dispatch on the dtype and a model's sizes
// together, so a pair with such sizes in it meets in both of the first slot's first two dtypes. So does a
// pair of axes that are short enough to need no more cases for it.
// The cases depend on the axes alone, so their ids last for as long as those do.
std::vector<Case> crossed_cases(const Op& op, const std::vector<Axis>& axes);

}  // namespace kassay
