// What most of the units of reference/ include. Parsing it once shortens the first build.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <numeric>

#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/op/known_bug.h"
#include "kassay/reference/op/yield.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"
