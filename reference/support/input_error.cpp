#include "kassay/reference/support/input_error.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/reference/support/edit_distance.h"
#include "kassay/reference/support/text.h"

namespace kassay {

void throw_unknown(std::string_view kind, std::string_view name, const std::vector<std::string>& valid) {
  constexpr std::size_t kLongestEcho = 80;
  constexpr std::size_t kMostListed = 12;
  name = name.substr(0, kLongestEcho);
  std::string message = fmt::format("unknown {} '{}'", kind, name);
  if (valid.empty()) throw InputError(message + "; there are none");
  const auto nearest = std::ranges::min_element(valid, {}, [&](const std::string& other) {
    // "scale" means "softmax_scale", however many letters apart they are.
    return std::pair(!other.ends_with(fmt::format("_{}", name)), edit_distance(name, other));
  });
  const bool lists = valid.size() > 1 && valid.size() <= kMostListed;
  // A guess that has little in common with the name only misleads.
  const bool is_alike = 2 * edit_distance(name, *nearest) <= std::max(name.size(), nearest->size()) ||
                        nearest->find(name) != std::string::npos;
  if (is_alike || valid.size() == 1) message += fmt::format("; did you mean '{}'?", *nearest);
  if (lists) message += fmt::format(" (valid: {})", join(valid));
  throw InputError(message);
}

}  // namespace kassay
