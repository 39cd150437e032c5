#pragma once

#include <cstddef>
#include <string_view>

namespace kassay {

// Ignores case, and counts two swapped neighbours as one slip.
std::size_t edit_distance(std::string_view a, std::string_view b);

}  // namespace kassay
