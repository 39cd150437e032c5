#include "kassay/reference/support/json_limits.h"

#include <fmt/core.h>

#include "kassay/reference/support/input_error.h"

namespace kassay {

// The parser's own callback could count these, but it takes quadratic time on a list of objects.
void require_json_within_limits(std::string_view text) {
  constexpr int kDeepest = 64, kMostValues = 20'000'000;
  int depth = 0, values = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kDeepest)
      throw InputError(fmt::format("its JSON is nested past the limit of {} levels", kDeepest));
    if ((c == '[' || c == '{' || c == ',') && ++values > kMostValues)
      throw InputError(
          fmt::format("its JSON is past the limit of {} million values", kMostValues / 1'000'000));
  }
}

}  // namespace kassay
