// The report's figures, as inline SVG. They hold numbers alone, so nothing in them needs escaping.
#pragma once

#include <string>
#include <vector>

#include "kassay/compare/judge/picture.h"

namespace kassay::html {

std::string draw_map(const ErrorPicture& picture);
std::string draw_histogram(const std::vector<Index>& histogram);
// Curve i has the class "series" + i.
std::string draw_curves(const std::vector<std::string>& curves);

}  // namespace kassay::html
