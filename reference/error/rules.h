// The library of error rules. An oracle writes its formula with these, and derives no bound of its own.
#pragma once

#include "kassay/reference/error/activations.h"
#include "kassay/reference/error/arithmetic.h"
#include "kassay/reference/error/functions.h"
#include "kassay/reference/error/quantise.h"
#include "kassay/reference/error/reductions.h"
#include "kassay/reference/error/rounding_point.h"
#include "kassay/reference/error/value.h"
