#pragma once

#include <string>
#include <vector>

#include "kassay/reference/op/op.h"

namespace kassay::cli {

// The op reference, as Markdown: docs/ops.md is this for all ops.
std::string op_manual(const std::vector<const Op*>& ops);

}  // namespace kassay::cli
