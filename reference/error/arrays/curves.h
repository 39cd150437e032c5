// More functions of one value, with the errors that vendors state for their fastest accurate forms.
#pragma once

#include "kassay/reference/error/value.h"

namespace kassay::arrays {

// These four may be spelled with a 1 that cancels, so their errors near zero are absolute.
Value tanh(const Value& x);
Value erf(const Value& x);
Value expm1(const Value& x);
Value log1p(const Value& x);

Value sin(const Value& x);
Value cos(const Value& x);

// Unjudged where x may or may not be at a pole, or below zero with an exponent that is no integer.
Value power(const Value& x, double exponent);

}  // namespace kassay::arrays
