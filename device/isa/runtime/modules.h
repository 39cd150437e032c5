// Code objects that a program brings in its own file, or loads.
#pragma once

#include "kassay/device/isa/machine/code_object.h"
#include "kassay/device/isa/runtime/errors.h"

namespace kassay::isa {

// For the host's stub of a __global__ function.
const Kernel& kernel_of(const void* stub);
const Kernel& kernel_of(hipFunction_t function);

}  // namespace kassay::isa
