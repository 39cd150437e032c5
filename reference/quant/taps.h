// Where a known bug can change a quantiser's oracle.
#pragma once

#include <memory>

#include "kassay/reference/activation/oracle.h"
#include "kassay/reference/error/groups/groups.h"
#include "kassay/reference/norm/formula.h"
#include "kassay/reference/quant/layout.h"

namespace kassay::quant {

struct Taps {
  // Each row of these is a group.
  Tap<Value> candidates, largest;  // for max|z|
  Tap<Value> scales;
  Tap<Value, const Value&> codes;  // with max|z|
  Tap<GroupFormat> code_format;    // what the codes are made by, whatever the scales are
  Tap<ScaleLayout> layout;

  // For the bugs of the first halves, and the scene that those may refer to.
  activation::Taps activation;
  norm::Taps norm;
  std::shared_ptr<const void> first_half;
};

}  // namespace kassay::quant
