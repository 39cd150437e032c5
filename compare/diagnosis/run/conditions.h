// What the failing cases of an op have in common that the passing ones lack.
#pragma once

#include <string>
#include <vector>

#include "kassay/reference/cases/case.h"

namespace kassay::diagnosis {

// "whenever n % 8 != 0" if no passing case meets the condition, "only when T is f16" if few do, or nothing.
std::string describe_when(const std::vector<Case>& failing, const std::vector<Case>& passing);

}  // namespace kassay::diagnosis
