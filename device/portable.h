// One kernel source, three builds: nvcc, clang HIP, and a plain C++ compiler for the CPU emulator.
// Kernels use the ordinary CUDA vocabulary; namespace kassay::gpu holds what differs between targets.
#pragma once

#include "kassay/device/portable/formats.h"
#include "kassay/device/portable/launch.h"
#include "kassay/device/portable/math.h"
#include "kassay/device/portable/matrix.h"
#include "kassay/device/portable/memory.h"
#include "kassay/device/portable/target.h"
#include "kassay/device/portable/wave.h"
