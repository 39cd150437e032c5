// Inputs for an op of the user's own, of which only the declaration is known.
#pragma once

#include <map>
#include <string>

#include "kassay/reference/op/op.h"

namespace kassay::own {

// Each end is a number or a dimension. Integers stay below `hi`.
struct Range {
  std::string lo, hi;
  bool distinct = false;
};

// Sets the op's patterns and its generator. Its settings are its dimensions, and each integer input has a
// range.
void add_inputs(Op& op, const std::map<std::string, Range>& ranges);

}  // namespace kassay::own
