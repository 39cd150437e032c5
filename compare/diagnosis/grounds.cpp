#include "kassay/compare/diagnosis/grounds.h"

#include <algorithm>

#include "kassay/reference/support/text.h"

namespace kassay {

const Cause* Grounds::find(std::string_view key) const {
  const auto found = std::ranges::find(causes, key, &Cause::key);
  return found == causes.end() ? nullptr : &*found;
}

std::string word_diagnosis(const Grounds& grounds, const std::string& otherwise) {
  std::vector<std::string> named, hints;
  for (const Cause& cause : grounds.causes) {
    if (cause.is_offered()) (cause.stance == Stance::Predicts ? named : hints).push_back(cause.sentence);
  }
  if (named.size() > 1) named.emplace_back("This case cannot tell these causes apart.");
  if (!named.empty()) return join(named, "\n");
  std::vector<std::string> lines{grounds.description, hints.empty() ? otherwise : join(hints, "\n")};
  std::erase(lines, "");
  return join(lines, "\n");
}

}  // namespace kassay
