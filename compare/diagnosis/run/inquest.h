// Decides which of the causes that an op's failures offer stand up to its other cases.
#pragma once

#include <string>

#include "kassay/compare/diagnosis/cross_examination.h"

namespace kassay::diagnosis {

// A cause falls if a case contradicts it. A kernel may have several paths, each with its own bugs: so a case
// on another path does not count, if it passes or has a cause of its own that stands.
void hold_inquest(Report& report, const std::string& op, const Retrials& retrials);

}  // namespace kassay::diagnosis
