// The device "cpu", for kernels that are ordinary host functions.
#pragma once

#include "kassay/device/module.h"

namespace kassay::device {

const BackendModule& cpu_backend();

}  // namespace kassay::device
