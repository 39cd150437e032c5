// An allowance widens the bound, so that many an error fits inside it. This asks whether the error is like
// the one that the allowance predicts: of its size, and where it would lie.
#pragma once

#include "kassay/compare/diagnosis/survey.h"

namespace kassay::diagnosis {

// The outputs pass under `lenient`.
bool resembles(const Failure& failure, const Variant& lenient);

}  // namespace kassay::diagnosis
