#pragma once

#include "kassay/reference/op/problem.h"

namespace kassay::ssm {

// The oracles hold a few Q×Q and N×P matrices on each thread.
inline constexpr Index kLargestChunk = 2048;
inline constexpr Index kLargestWidth = 2048;
inline constexpr Index kUsualChunk = 256;

// Op::resolve for every op of the family.
void resolve(Problem& problem);

}  // namespace kassay::ssm
