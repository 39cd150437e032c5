// What some cases of an op have in common that others lack.
#pragma once

#include <string>
#include <vector>

#include "kassay/reference/cases/case.h"

namespace kassay::diagnosis {

// "whenever n % 8 != 0" if no passing case meets the condition, "only when x is f16" if few do, or nothing.
std::string describe_when(const std::vector<Case>& failing, const std::vector<Case>& passing);

// Whether a kernel could take one path for all of `some` and another for all of `others`: by a type, a
// layout, a parameter or a range of sizes, but not by the data.
bool may_take_other_paths(const std::vector<Case>& some, const std::vector<Case>& others);

}  // namespace kassay::diagnosis
