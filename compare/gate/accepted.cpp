#include "kassay/compare/gate/accepted.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <utility>

#include "kassay/compare/gate/list_lines.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

constexpr const char* kFailedRule = "failed";

std::string in_lower_case(std::string word) {
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  return word;
}

AcceptedChange parse_entry(ListLine line, const std::vector<std::string>& ops) {
  const std::vector<std::string> rules{"declined", "missing", "lost", "conventions", "rounding",
                                       "noise",    "bias",    "bits", "speed"};
  AcceptedChange entry{.pattern = line.take_word()};
  const std::string first = in_lower_case(entry.pattern);
  if (first == kFailedRule)
    throw InputError("accepts a failure, which only --known-failures can let through");
  if (contains(rules, first)) {
    entry = {first, line.take_word()};
  } else if (!contains(ops, entry.pattern) && first.find_first_of("/*?[") == std::string::npos) {
    throw InputError(fmt::format("starts with '{:.80}', which is no op, no glob and none of the rules {}",
                                 entry.pattern, join(rules)));
  }
  if (!can_name_cases(entry.pattern) && (entry.rule.empty() || entry.pattern != "*"))
    throw InputError("names no op and no case; a line is a rule, an op or a glob of ids, then the reason");
  entry.reason = line.reason();
  return entry;
}

std::string line_of(const std::string& rule, const std::string& pattern) {
  const bool is_one_word = !pattern.empty() && !contains(pattern, ' ');
  return (rule.empty() ? "" : rule + " ") + (is_one_word ? pattern : "`" + pattern + "`");
}

// The entries that accept it; none if it stands.
std::vector<const AcceptedChange*> accepting(const Change& change, const std::vector<AcceptedChange>& entries,
                                             const ShowsWithout& shows_without) {
  std::vector<const AcceptedChange*> of_rule, found;
  for (const AcceptedChange& entry : entries) {
    if (change.rule == kFailedRule || (!entry.rule.empty() && entry.rule != change.rule)) continue;
    of_rule.push_back(&entry);
    if (entry.pattern == "*/*" || matches(entry.pattern, change.op) || matches(entry.pattern, change.subject))
      found.push_back(&entry);
  }
  if (!found.empty() || of_rule.empty() || !change.is_of_whole_op()) return found;
  const bool stands = shows_without(change, [&](const std::string& id) {
    const auto entry =
        std::ranges::find_if(of_rule, [&](const AcceptedChange* one) { return matches(one->pattern, id); });
    if (entry != of_rule.end() && !contains(found, *entry)) found.push_back(*entry);
    return entry != of_rule.end();
  });
  if (stands) found.clear();
  return found;
}

// One case is named by its id. Where a rule finds more in an op, one line serves them all.
void suggest_lines(std::vector<Change>& regressions) {
  std::map<std::pair<std::string, std::string>, std::set<std::string>> subjects;
  for (const Change& change : regressions) subjects[{change.rule, change.op}].insert(change.subject);
  for (Change& change : regressions) {
    if (change.rule == kFailedRule) continue;
    const bool is_alone = subjects[{change.rule, change.op}].size() == 1 && !change.subject.empty();
    change.accept = line_of(change.rule, is_alone ? change.subject : change.op) + " " + kReasonBlank;
  }
}

}  // namespace

std::vector<AcceptedChange> parse_accepted(std::string_view text, const std::vector<std::string>& ops) {
  std::vector<AcceptedChange> entries;
  for_each_entry(text, [&](const ListLine& line) { entries.push_back(parse_entry(line, ops)); });
  return entries;
}

void accept_changes(Comparison& comparison, const std::vector<AcceptedChange>& entries,
                    const ShowsWithout& shows_without) {
  std::set<const AcceptedChange*> used;
  for (Change& change : std::exchange(comparison.regressions, {})) {
    const std::vector<const AcceptedChange*> found = accepting(change, entries, shows_without);
    used.insert(found.begin(), found.end());
    if (!found.empty()) change.reason = found.front()->reason;
    (found.empty() ? comparison.regressions : comparison.accepted).push_back(std::move(change));
  }
  suggest_lines(comparison.regressions);
  for (const AcceptedChange& entry : entries) {
    if (!used.contains(&entry))
      comparison.unmatched.push_back(line_of(entry.rule, entry.pattern) + " " + entry.reason);
  }
}

}  // namespace kassay
