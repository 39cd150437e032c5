// All that a built-in kernel file needs.
#pragma once

#include "kassay/device/kernels/call.h"
#include "kassay/device/kernels/pack.h"
#include "kassay/device/kernels/reduce.h"
#include "kassay/device/kernels/registry.h"
#include "kassay/device/portable.h"
