#pragma once

#include "kassay/reference/op/op.h"

namespace kassay::allreduce {

// For Op::cases of any op of the family.
void list_family_cases(CaseList& list);

}  // namespace kassay::allreduce
