// The page of a model: its modules as a tree.
#pragma once

#include <string>

#include "kassay/compare/report/report.h"

namespace kassay {

// The selection of a report whose cases are the modules of a model, with ids such as "layers.2.norm".
inline constexpr const char* kModules = "modules";

// Only the branches that lead to a failed or inconclusive module are open.
std::string format_module_tree(const Report& report);

}  // namespace kassay
