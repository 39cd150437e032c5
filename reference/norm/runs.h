#pragma once

#include <functional>

#include "kassay/reference/norm/formula.h"

namespace kassay::norm {

// For an op whose one output is y. y_of(first, extent) gives it for whole rows of x, in rows of `width`.
Oracle oracle_by_runs(const Problem& problem, Index width, std::function<Value(Index, Extent)> y_of);

}  // namespace kassay::norm
