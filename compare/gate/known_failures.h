// Failures that a team knows of, and that do not fail its gate.
#pragma once

#include <string_view>

#include "kassay/compare/report/report.h"

namespace kassay {

struct KnownFailure {
  std::string pattern;  // a case id, or a glob over ids
  std::string reason;
};

// Each line is a pattern, then its reason; # starts a comment line. It may be an item of a list, and the
// pattern may be quoted. Throws InputError.
std::vector<KnownFailure> parse_known_failures(std::string_view text);
// Gives the listed failures their reasons, and notes each entry whose cases now pass.
void mark_known_failures(Report& report, const std::vector<KnownFailure>& known);

}  // namespace kassay
