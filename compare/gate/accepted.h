// Regressions that are intended, and that do not fail the gate.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kassay/compare/gate/comparison.h"

namespace kassay {

struct AcceptedChange {
  std::string rule;     // empty for any
  std::string pattern;  // an op, a case id, or a glob over either
  std::string reason;
};

// Each line is a rule, which may be left out, a pattern, then the reason. `ops` tell a line that starts with
// an op from one with a misspelt rule. Throws InputError.
std::vector<AcceptedChange> parse_accepted(std::string_view text, const std::vector<std::string>& ops);

// Whether a regression of a whole op still shows without the cases that `is_excused` picks by their ids.
using ShowsWithout =
    std::function<bool(const Change&, const std::function<bool(const std::string&)>& is_excused)>;

// Moves the listed regressions to `accepted`, gives each other one the line that would accept it, and notes
// the entries that match nothing.
void accept_changes(Comparison& comparison, const std::vector<AcceptedChange>& entries,
                    const ShowsWithout& shows_without);

}  // namespace kassay
