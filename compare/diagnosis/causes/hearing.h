// What one case says of one suspect.
#pragma once

#include <optional>

#include "kassay/compare/diagnosis/causes/suspect.h"
#include "kassay/compare/diagnosis/grounds.h"

namespace kassay::diagnosis {

struct Testimony {
  Cause cause;
  Variant variant;  // under which it fits
};

// Nothing unless the output passes with the suspect. It is quick where it does not.
std::optional<Testimony> question(const Failure& failure, const Suspect& suspect);

// For a suspect from another case. This one may have passed; if it fails with the suspect too, that
// contradicts it, unless what is wrong looks like a second fault.
Cause cross_question(const Failure& failure, const Suspect& suspect);

}  // namespace kassay::diagnosis
