#include "kassay/reference/support/input_error.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// Ignores case, and counts two swapped neighbours as one slip.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [&](std::size_t i, std::size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i])) == std::tolower(static_cast<unsigned char>(b[j]));
  };
  std::vector<std::size_t> before(b.size() + 1), last(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 0; i < a.size(); ++i) {
    before.swap(last);
    last.swap(row);
    row[0] = i + 1;
    for (std::size_t j = 0; j < b.size(); ++j) {
      row[j + 1] = std::min({last[j + 1] + 1, row[j] + 1, last[j] + (same(i, j) ? 0 : 1)});
      if (i > 0 && j > 0 && same(i, j - 1) && same(i - 1, j))
        row[j + 1] = std::min(row[j + 1], before[j - 1] + 1);
    }
  }
  return row.back();
}

}  // namespace

void throw_unknown(std::string_view kind, std::string_view name, const std::vector<std::string>& valid) {
  constexpr std::size_t kLongestEcho = 80;
  constexpr std::size_t kMostListed = 12;
  name = name.substr(0, kLongestEcho);
  std::string message = fmt::format("unknown {} '{}'", kind, name);
  if (valid.empty()) throw InputError(message + "; there are none");
  const auto nearest = std::ranges::min_element(
      valid, {}, [&](const std::string& other) { return edit_distance(name, other); });
  message += fmt::format("; did you mean '{}'?", *nearest);
  if (valid.size() > 1 && valid.size() <= kMostListed) message += fmt::format(" (valid: {})", join(valid));
  throw InputError(message);
}

}  // namespace kassay
