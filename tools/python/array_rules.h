// The error rules by the names that the tracer asks for.
#pragma once

#include <string>
#include <vector>

#include "kassay/reference/error/arrays/array.h"

namespace kassay::python {

// `numbers` are the rule's parameters. Both throw std::logic_error unless the name takes so many of each.
arrays::Rule element_rule(const std::string& name, std::size_t operands, const std::vector<double>& numbers);
arrays::Rule row_rule(const std::string& name, std::size_t operands, const std::vector<double>& numbers);

}  // namespace kassay::python
