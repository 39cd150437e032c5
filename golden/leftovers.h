// What lies in or near a case, looks like a part of it, and was not read. Passing over it would judge
// another case than its author meant.
#pragma once

#include <set>
#include <string>

#include "kassay/golden/container.h"

namespace kassay {

// What was read.
struct CaseParts {
  const Op& op;
  const Values& overrides;   // from --set, so that what the file says of them does not matter
  const Values& parameters;  // those that are stated, canonical
  std::set<std::string> tensors;
};

// Throws InputError that names the first.
void require_no_leftovers(const Container& container, const Outline& outline, const std::string& id,
                          const CaseParts& parts);

// The path of an array that no case reads, and whose size would fit a factor for each column of `rows`. Empty
// if the file has none.
std::string find_stray_vector(const Container& container, const Outline& outline, const std::string& id,
                              const Op& op, const Tensor& rows);

}  // namespace kassay
