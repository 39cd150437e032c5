// A device and kernels that are written in Python, as the harness's Target.
#pragma once

#include "bindings.h"
#include "kassay/harness/plan/target.h"

namespace kassay::python {

// `target` is a kassay._target.Target. The caller holds the GIL; users of the result must not.
Target adopt_target(const nb::object& target);

}  // namespace kassay::python
