// What most units of reference/ include. Parsing it once shortens the first build. None of our own headers is
// here, since CI builds without it and would miss a clash of names.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>
