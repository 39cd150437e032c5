#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace kassay {

// Keeps empty pieces; empty text has none.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator = ", ");
// "1.5 GiB"
std::string format_bytes(double bytes);

template <class Range, class Value>
bool contains(const Range& range, const Value& value) {
  return std::find(range.begin(), range.end(), value) != range.end();
}

}  // namespace kassay
